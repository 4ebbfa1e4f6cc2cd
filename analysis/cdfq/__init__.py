"""CDF-quantile regression for proportions, after Smithson and Shou (2016, 2017).

Each layer imports only those before it:

    families/                                  densities, cdfs, quantiles and derivatives
    optimization, hurdles, likelihood          Newton's method, and the likelihood of rows
    multistart, random_intercept, batch        the solvers
    model, inputs                              validated rows and design matrices
    estimation                                 estimates and refits
    covariance, prediction                     standard errors, and fitted distributions
    effects, diagnostics, description, plots   what follows from those
    results, regression, comparison            the public classes and functions
"""
