# Writes the files in this folder: Rscript make.R
visits <- data.frame(
  episode = 1:3,
  state = factor(c("well", NA, "ill"), levels = c("well", "ill", "dead")),
  reward = c(0.5, NA, 2),
  label = c("007", "NA", NA),
  accent = c("caf\u00e9", iconv("th\u00e9", "UTF-8", "latin1"), ""),
  flag = c(TRUE, NA, FALSE),
  day = as.Date(c("2024-03-04", NA, "1969-12-31")),
  time = as.POSIXct(c("2024-03-04 10:00:00", NA, "2024-07-04 10:00:00.5"), tz = "Europe/Paris"),
  stay = as.difftime(c(1.5, NA, 2), units = "hours"),
  text = as.character(1:3)
)
visits$path <- list(c("a", "b"), character(), "c")
saveRDS(visits, "visits.rds")
saveRDS(visits, "visits_ascii.rds", ascii = TRUE, compress = FALSE)
codes <- data.frame(state = "well", meaning = "no symptoms")
save(visits, codes, file = "one_log.rda", compress = "xz", version = 2)
results <- list(log = data.frame(state = c("a", "b"), reward = 1:2), seed = 1)
grid <- matrix(c("a", "b", "c", "d"), 2, dimnames = list(NULL, c("May", "June")))
halve <- function(x) x / 2
save(visits, results, grid, halve, file = "workspace.RData", compress = "bzip2")
saveRDS(1:3, "vector.rds")
