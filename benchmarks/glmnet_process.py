"""glmnet as a peer."""

from functools import partial

from benchmarks.r_process import Workspace, find_rscript
from benchmarks.race import Peer, Timed, decades

FAMILIES = {"gamma": 'Gamma("log")'}  # the others are strings in R
# The intercept and the coefficients, for each output and alpha.
SOLUTION = (
    "unlist(lapply(if (is.list(model$beta)) coef(model) else list(rbind(model$a0, model$beta)), "
    "as.vector))"
)


def create_peers(problem, timeout: float, is_search: bool = False) -> list[Peer]:
    """Return glmnet, or cv.glmnet if `is_search`, as a peer for a `GLMPath`; none without R."""
    if not find_rscript("glmnet"):
        return []
    workspace = Workspace("glmnet", X=problem.X, y=problem.y, alphas=problem.alphas)
    family = FAMILIES.get(problem.family, f'"{problem.family}"')
    targets = "survival::Surv(y[, 2], y[, 1])" if problem.family == "cox" else "y"
    arguments = f"X, {targets}, family = {family}, lambda = alphas, standardize = FALSE"
    no_early_stopping = "fdev = 0, devmax = 1"

    def fit_path(tolerance):
        control = f"thresh = {tolerance}, epsnr = {min(10 * tolerance, 1e-6)}, maxit = 1e8"
        call = (
            f'glmnet({arguments}, alpha = {problem.l1_ratio}, cox.ties = "efron", '
            f"control = list({control}, {no_early_stopping}))"
        )
        solution, seconds = workspace.time_call(call, SOLUTION, timeout)
        if solution is None:
            return Timed(None, seconds)
        intercept_count = int(problem.family != "cox")
        width = intercept_count + problem.X.shape[1]
        solution = solution.reshape(-1, len(problem.alphas), width).mT
        intercepts = solution[:, :intercept_count].sum(axis=1)
        return Timed((solution[:, intercept_count:], intercepts), seconds)

    if is_search:
        call = f"cv.glmnet({arguments}, nfolds = 5, control = list({no_early_stopping}))"
        return [Peer("cv.glmnet", partial(workspace.time_call, call, "0", timeout))]
    return [Peer("glmnet", fit_path, decades(7, 18), warm_up=partial(fit_path, 1e-2))]
