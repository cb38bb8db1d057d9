# Mixed models of the table on the standard input: Rscript mixed_models.R FAMILY TIME SLOPE KEYWORD
# The rows with no `y` are predicted. Prints each model's linear predictor and its variance, or NA.
suppressMessages({library(lme4); library(splines)})
arguments <- commandArgs(TRUE)
family <- arguments[1]; time <- arguments[2]; slope <- arguments[3]; keyword <- arguments[4]
d <- read.csv(file("stdin"), na.strings = "", check.names = FALSE)
known <- !is.na(d$y)
features <- setdiff(names(d), c("task", "y", "log_y", "structure"))

# The columns `X`, the slope `s` and the random terms. A category of many levels is one of these.
design <- function(logs, splines) {
  rows <- d[setdiff(names(d), features)]
  X <- matrix(1, nrow(d))
  terms <- if (slope == "") "(1 | task)" else "(1 + s | task)"
  for (name in features) {
    x <- d[[name]]
    if (!is.numeric(x)) {
      x <- addNA(factor(x), ifany = TRUE)
      if (nlevels(x) > 12) {
        group <- paste0("g", length(terms))
        rows[[group]] <- factor(as.integer(x))
        terms <- c(terms, sprintf("(1 | %s)", group))
      } else X <- cbind(X, outer(as.integer(x), seq_len(nlevels(x)), "=="))
      next
    }
    gaps <- is.na(x)
    x[gaps] <- median(x[known], na.rm = TRUE)
    is_continuous <- length(unique(x[known])) > 6
    if (logs && is_continuous && name != time && min(x) > 0) x <- log(x)
    x <- (x - mean(x[known])) / max(sd(x[known]), 1e-12)
    if (name == slope) rows$s <- x
    knots <- unique(quantile(x[known], c(0.05, 0.35, 0.65, 0.95)))
    ends <- c(1, length(knots))
    if (splines && is_continuous && length(knots) > 2) {
      x <- ns(x, knots = knots[-ends], Boundary.knots = knots[ends])
    }
    X <- cbind(X, x, gaps)
  }
  independent <- qr(X[known, , drop = FALSE])
  rows$X <- unname(X[, independent$pivot[seq_len(independent$rank)], drop = FALSE])
  list(rows = rows, terms = paste(c("0 + X", terms), collapse = " + "))
}

with_lme4 <- function(model, target, family) {
  formula <- as.formula(paste(target, "~", model$terms))
  old <- model$rows[known, ]; new <- model$rows[!known, ]
  fit <- if (family == "gaussian") lmer(formula, old) else glmer(formula, old, family, nAGQ = 0)
  effects <- ranef(fit, condVar = TRUE, whichel = "task")$task
  covariances <- attr(effects, "postVar")[, , match(new$task, rownames(effects)), drop = FALSE]
  z <- cbind(rep(1, nrow(new)), new[["s"]])
  variance <- sapply(seq_len(nrow(new)), function(i) z[i, ] %*% covariances[, , i] %*% z[i, ])
  if (family == "gaussian") variance <- variance + sigma(fit)^2
  mean <- predict(fit, new, allow.new.levels = TRUE)
  data.frame(mean, variance, shape = 1e6, aic = extractAIC(fit)[2])
}

with_glmmtmb <- function(model) {
  left <- switch(keyword,
    trials = "cbind(y, structure - y) ~", exposure = "y ~ offset(log(structure)) +",
    within = "y ~ (1 | structure) +", "y ~"
  )
  if (keyword == "trials") {
    model$rows$X <- cbind(model$rows$X, scale(log(d$structure)))
    family <- glmmTMB::betabinomial()
  } else if (family == "poisson") family <- glmmTMB::nbinom2()
  fit <- glmmTMB::glmmTMB(
    as.formula(paste(left, model$terms)), model$rows[known, ], family,
    dispformula = if (keyword == "weights") ~ log(structure) else ~1
  )
  new <- model$rows[!known, ]; new$y <- 0
  link <- predict(fit, new, se.fit = TRUE, allow.new.levels = TRUE)
  shape <- predict(fit, new, type = "disp", allow.new.levels = TRUE)
  variance <- link$se.fit^2 + if (identical(family, "gaussian")) shape^2 else 0
  data.frame(mean = link$fit, variance, shape, aic = AIC(fit))
}

found <- NULL
keep <- function(peer, rows) {
  failed <- function(error) data.frame(mean = NA, variance = NA, shape = NA, aic = NA)
  found <<- rbind(found, cbind(peer, tryCatch(rows, error = failed)))
}
for (form in c("linear", "log inputs", "splines")) {
  on <- function(logs) design(form == "log inputs" || logs && form == "splines", form == "splines")
  peer <- paste0("mixed model (", form, ")")
  if (keyword != "" || family == "poisson") keep(peer, with_glmmtmb(on(TRUE)))
  else keep(peer, with_lme4(on(family != "gaussian"), "y", family))
  if (keyword == "" && family == "poisson") {
    keep(paste("Poisson", peer), with_lme4(on(TRUE), "y", family))
  }
  if ("log_y" %in% names(d)) keep(paste(peer, "on logs"), with_lme4(on(TRUE), "log_y", family))
}
write.csv(found, row.names = FALSE)
