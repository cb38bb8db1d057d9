# The CPU time of lme4 on the table on the standard input: Rscript timed_fit.R FAMILY
suppressMessages(library(lme4))
family <- commandArgs(TRUE)[1]
d <- read.csv(file("stdin"))
formula <- reformulate(
  c(grep("^x", names(d), value = TRUE), if (is.null(d$s)) "(1 | task)" else "(1 + s | task)"), "y"
)
# A process's first fit also loads code.
invisible(lmer(Reaction ~ Days + (1 | Subject), sleepstudy))
spent <- system.time(
  if (family == "gaussian") lmer(formula, d) else glmer(formula, d, family, nAGQ = 0)
)
write.csv(data.frame(seconds = spent[[1]] + spent[[2]]), row.names = FALSE)
