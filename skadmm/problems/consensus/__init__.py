"""Linear models whose rows are spread over sites, which send aggregates but never rows."""
