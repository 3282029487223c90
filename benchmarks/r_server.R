# Evaluates one call from each line of standard input, and prints one line in response.
# Arrays are exchanged as files of float64, in column-major order, in the working directory.
suppressMessages(library(commandArgs(TRUE), character.only = TRUE))

read_array <- function(filename) readBin(filename, "double", file.size(filename) / 8)

load_array <- function(name, shape, is_sparse) {
  values <- read_array("values")
  if (is_sparse) {
    values <- Matrix::sparseMatrix(
      read_array("indices"), p = read_array("indptr"), x = values, dims = shape, index1 = FALSE
    )
  } else if (length(shape) > 1) {
    dim(values) <- shape
  }
  assign(name, values, globalenv())
  name
}

# Both arguments are evaluated lazily, so `result` can refer to `model`. Returns the seconds.
time_call <- function(call, result) {
  start <- Sys.time()
  model <<- call
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  writeBin(as.double(result), "result")
  seconds
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  response <- tryCatch(
    suppressWarnings(eval(str2lang(line))),
    error = function(error) paste("error:", gsub("\n", " ", conditionMessage(error)))
  )
  cat(response, "\n")
  flush(stdout())
}
