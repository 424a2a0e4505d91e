# A runner in R: drover run --runner 'Rscript square.R' --range 1-5
library(jsonlite)

requests <- file("/dev/fd/3", "r", raw = TRUE)
replies <- file("/dev/fd/4", "w", raw = TRUE)
answer <- function(...) {
  writeLines(toJSON(list(...), auto_unbox = TRUE, digits = I(17)), replies)
  flush(replies)
}

while (length(line <- readLines(requests, n = 1)) > 0) {
  request <- fromJSON(line)
  setwd(request$folder)
  if ("setup" %in% names(request)) {
    answer(ready = TRUE)
  } else {
    tryCatch(
      answer(task = request$task, result = as.numeric(request$input)^2),
      error = function(error) answer(task = request$task, error = conditionMessage(error))
    )
  }
}
