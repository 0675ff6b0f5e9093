# Writes stores.csv, visits.csv and weeks.csv, which are made up, and r_chosen.json, what R says of them.
#   cd tests/reference && Rscript make_chosen.R        (needs fixest, sandwich, lmtest, nlme and jsonlite)
suppressMessages({library(fixest); library(sandwich); library(lmtest); library(nlme); library(splines); library(jsonlite)})
set.seed(11)

# A panel. Each store has a slope of its own, so that clustered errors are the largest.
d <- expand.grid(period = 1:10, store = sprintf("s%02d", 1:24))
n <- nrow(d)
level <- rnorm(24, 0, 4)[d$store]
shock <- rnorm(10, 0, 3)[d$period]
d$ads <- round(rnorm(n) + level / 4 + shock / 4, 2)
d$staff <- round(rnorm(n), 2)
d$w <- round(runif(n, 0.5, 4), 2)
d$kept <- as.integer(runif(n) > 0.2)
d$y <- round(100 + level + shock + d$ads + rnorm(24, 0.3, 0.8)[d$store] * d$staff + rnorm(n, 0, 2), 2)
write.csv(d, "stores.csv", row.names = FALSE)

within <- function(formula, rows, weighted) {
  fit <- feols(formula, rows, weights = if (weighted) ~w, vcov = "iid", fixef.tol = 1e-11)
  list(estimate = unname(coef(fit)), std_error = unname(se(fit)), p_value = unname(pvalue(fit)))
}
fixed <- list()
for (ways in c("one", "two")) for (shape in c("balanced", "unbalanced")) for (weights in c("unweighted", "weighted")) {
  formula <- if (ways == "one") y ~ ads + staff | store else y ~ ads + staff | store + period
  rows <- if (shape == "balanced") d else d[d$kept == 1, ]
  fixed[[paste(ways, shape, weights)]] <- within(formula, rows, weights == "weighted")
}
cr3 <- function(fit) coeftest(fit, vcovCL(fit, d$store, type = "HC3"), df = 23)["staff", 4]
demeaned <- as.data.frame(demean(d[c("y", "ads", "staff")], d[c("store", "period")], tol = 1e-12))
clustered <- list(named = cr3(lm(y ~ ads + staff, d)), panel = cr3(lm(y ~ 0 + ads + staff, demeaned)))
size <- round(runif(24, 100, 900))
levels <- fixef(feols(y ~ ads + staff | store + period, d, fixef.tol = 1e-11))$store
between <- list(size = size, p_value = summary(lm(levels ~ size))$coefficients[2, 4])

# Chances and counts.
n <- 400
v <- data.frame(offer = rbinom(n, 1, 0.5), pages = round(runif(n, 1, 9), 2), region = sample(c("east", "north", "west"), n, TRUE))
v$w <- sample(1:4, n, TRUE)
v$bought <- rbinom(n, 1, plogis(-2 + 0.8 * v$offer + 0.25 * v$pages + 0.4 * (v$region == "west")))
v$calls <- rpois(n, exp(-0.5 + 0.4 * v$offer + 0.12 * v$pages))
write.csv(v, "visits.csv", row.names = FALSE)
general <- function(target, family, weights = NULL) {
  fit <- glm(reformulate(c("offer", "pages", "region"), target), family, v, weights = weights, epsilon = 1e-14)
  list(estimate = unname(coef(fit)), std_error = unname(sqrt(diag(vcov(fit)))), robust_std_error = unname(sqrt(diag(vcovHC(fit, "HC3")))))
}
families <- list(bought = general("bought", binomial), calls = general("calls", quasipoisson), weighted = general("calls", quasipoisson, v$w))

# A series whose errors are AR(1) plus noise. Its fit at a few fixed parameters, and with both left free.
n <- 90
s <- data.frame(period = 1:n, ads = round(rnorm(n) + as.numeric(arima.sim(list(ar = 0.7), n)), 2))
s$y <- round(50 + 0.7 * s$ads + 1.5 * as.numeric(arima.sim(list(ar = 0.85), n)) + rnorm(n), 2)
write.csv(s, "weeks.csv", row.names = FALSE)
at <- function(rho, share) {
  nugget <- (1 - share) / (1 - share + share / (1 - rho^2))
  errors <- if (share == 1) corAR1(rho, ~period, fixed = TRUE) else corExp(c(-1 / log(rho), nugget), ~period, nugget = TRUE, fixed = TRUE)
  fit <- gls(y ~ ads + period, s, errors)
  list(rho = rho, share = share, estimate = coef(fit)[["ads"]], variance = vcov(fit)["ads", "ads"], restricted = -2 * as.numeric(logLik(fit)))
}
free <- gls(y ~ ads + period, s, corExp(c(5, 0.2), ~period, nugget = TRUE))
carry_over <- list(
  fixed = list(at(0, 1), at(-0.35, 1), at(0.55, 0.6), at(0.87, 1), at(0.87, 0.3), at(0.98, 0.12)),
  free = list(estimate = coef(free)[["ads"]], std_error = sqrt(vcov(free)["ads", "ads"]))
)

knots <- c(0.5, 2, 3, 7, 9)
x <- seq(-2, 12, 0.7)
spline <- list(knots = knots, x = x, basis = t(unclass(ns(x, knots = knots[2:4], Boundary.knots = knots[c(1, 5)]))[, ]))

write_json(
  list(fixed = fixed, clustered = clustered, between = between, families = families, carry_over = carry_over, spline = spline),
  "r_chosen.json", digits = NA, auto_unbox = TRUE, pretty = TRUE
)
