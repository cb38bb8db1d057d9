# Prints a package's data set as CSV: Rscript export.R PACKAGE NAME FILE EXPRESSION
arguments <- commandArgs(TRUE)
data(list = arguments[3], package = arguments[1])
d <- get(arguments[2])
# Without the classes of packages that need not be installed.
if (is.data.frame(d)) d <- data.frame(lapply(unclass(d), function(x) {
  if (is.factor(x) || inherits(x, "Date")) x else as.vector(unclass(x))
}), check.names = FALSE)

number <- function(x) as.numeric(as.character(x))
steps <- function(first, step, count) seq(as.Date(first), by = step, length.out = count)
long <- function(task, date, target) {
  data.frame(task, date = as.Date(date, origin = "1970-01-01"), target)
}
wide <- function(values, dates = rownames(values)) {
  long(c(col(values)), rep(dates, ncol(values)), c(values))
}

rows <- eval(parse(text = arguments[4]))
# A category whose levels are numerals must not be read back as a number.
is_code <- function(x) is.factor(x) && !is.ordered(x) && all(grepl("^[0-9]+$", levels(x)))
for (name in names(Filter(is_code, rows))) levels(rows[[name]]) <- paste("no.", levels(rows[[name]]))
write.csv(rows, row.names = FALSE)
