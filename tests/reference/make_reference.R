# Writes panel.csv, a made-up table, and r_output.json, what R says of it.
#   cd tests/reference && Rscript make_reference.R        (needs sandwich, car and jsonlite)
suppressMessages({library(sandwich); library(car); library(jsonlite)})
set.seed(7)
n <- 120
d <- data.frame(
  period = 1:n, firm = sample(sprintf("f%02d", 1:20), n, TRUE), region = sample(c("east", "north", "west"), n, TRUE),
  grade = sample(c(1, 2, 10), n, TRUE), size = round(rlnorm(n, 2, 0.5), 2), age = round(rnorm(n, 40, 9)),
  w = round(runif(n, 0.5, 4), 2)
)
d$age <- d$age + round(d$size)
d$y <- round(30 + 1.5 * d$size + 0.2 * d$age + 4 * (d$region == "north") + d$size / 4 * rnorm(n), 2)
write.csv(d, "panel.csv", row.names = FALSE)
new <- d[1:4, ]

describe <- function(fit, robust) {
  s <- summary(fit)
  list(
    estimate = unname(coef(fit)), std_error = unname(s$coefficients[, 2]), p_value = unname(s$coefficients[, 4]),
    ci_low = unname(confint(fit)[, 1]), robust_std_error = unname(sqrt(diag(robust))), r_squared = s$r.squared,
    adj_r_squared = s$adj.r.squared, residual_std_error = s$sigma, f_statistic = unname(s$fstatistic[1]), aic = AIC(fit) - 2
  )
}
hc3 <- function(fit) describe(fit, vcovHC(fit, "HC3"))
press <- function(fit) sqrt(mean((resid(fit) / (1 - hatvalues(fit)))^2))
base <- lm(y ~ region + size + age, d)
weighted <- lm(y ~ region + size + age, d, weights = w)
logged <- lm(log(y) ~ log(size) + age * region + I(age^2), d)
terms <- c("region", "size", "age")
r2 <- function(kept) summary(lm(reformulate(c("1", kept), "y"), d))$r.squared
adjusted <- function(kept) summary(lm(reformulate(c("1", kept), "y"), d))$adj.r.squared
orders <- list(1:3, c(1, 3, 2), c(2, 1, 3), c(2, 3, 1), c(3, 1, 2), 3:1)
gains <- sapply(orders, function(o) diff(c(0, sapply(1:3, function(i) adjusted(terms[o[1:i]]))))[order(o)])

write_json(list(
  fits = list(
    classical = describe(base, vcov(base)), hc0 = describe(base, vcovHC(base, "HC0")),
    hc1 = describe(base, vcovHC(base, "HC1")), hc2 = describe(base, vcovHC(base, "HC2")), hc3 = hc3(base),
    hac = describe(base, NeweyWest(base, lag = 4, prewhite = FALSE)),
    cluster = describe(base, vcovCL(base, d$firm, type = "HC1")),
    weights = hc3(weighted), weights_cluster = describe(weighted, vcovCL(weighted, d$firm, type = "HC1")),
    baseline = hc3(lm(y ~ relevel(factor(region), "west") + size + age, d)),
    categorical = hc3(lm(y ~ factor(grade) + size, d)),
    no_intercept = hc3(lm(y ~ 0 + region + size + age, d)),
    formula = hc3(lm(log(y) ~ log(size) + age + region + I(age^2) + age:region, d))
  ),
  features = list(
    f_value = Anova(base)[terms, "F value"], vif = unname(vif(base)[terms, 1]), importance = rowMeans(gains),
    r_squared_alone = unname(sapply(terms, r2)), loo_error_with = rep(press(base), 3),
    loo_error_without = unname(sapply(terms, function(t) press(lm(reformulate(setdiff(terms, t), "y"), d))))
  ),
  size_p_value = max(Anova(base)["size", "Pr(>F)"], Anova(base, white.adjust = "hc3")["size", "Pr(>F)"]),
  rows = list(leverage = unname(hatvalues(weighted)), cooks_distance = unname(cooks.distance(weighted))),
  logged_forecasts = unname(exp(predict(logged, new))),
  nested = list(f = anova(base, update(base, ~ . + size:region))$F[2], p = anova(base, update(base, ~ . + size:region))$`Pr(>F)`[2])
), "r_output.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
