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
# The clocks went back at 03:00, so the second time is the later one.
instants <- as.POSIXct(c("2024-10-27 00:45:00", "2024-10-27 01:15:30.5", NA), tz = "UTC")
times <- data.frame(day = as.Date("2024-03-04") + c(0.25, 0.75, NA))
times$clock <- as.POSIXlt(instants, tz = "Europe/Paris")
times$overrun <- as.POSIXlt(c("2024-12-01", "2024-01-31", NA), tz = "UTC")
times$overrun$mon <- times$overrun$mon + 1L
times$local <- as.POSIXct(c("2024-03-31 23:30:00", "2024-04-01 00:30:00", NA), tz = "Asia/Tokyo")
times$odd_zone <- structure(c(0, 60, NA), class = c("POSIXct", "POSIXt"), tzone = "Nowhere")
times$stage <- factor(c("low", "high", NA), levels = c("low", "high"), ordered = TRUE)
saveRDS(times, "times.rds")
clicks <- list(c(1, 2, 2), numeric(), 3)
named <- list(a = factor(c("x", "y")), s = c("y", "z"))
columns <- list(state = c("a", "b"), reward = 1:2)
mixed <- list(1:2, c("a", "b"))
save(clicks, named, columns, mixed, file = "lists.RData")
