"""Maximum score estimators for binary outcomes. Start reading at model.py.

Each module imports only modules that are listed below it.

    model        `max_score`, the entry point
    results      `MaxScore`, the fitted model
    description  its methods paragraph
    inputs       from a formula and a table to a checked sample
    plots        the score surface
    estimators   each method's point estimate, with its inference deferred
    inference    which coefficients have intervals, and by what method
    fieller      the smoothed estimators' tests and intervals
    smoothed     the multi-start search and bandwidth selection
    sandwich     the covariance of a smoothed estimate
    separation   perfect and quasi-complete separation
    problem      the sample in whitened coordinates
    tau_path     fits at a fixed bandwidth, for simulations
    exact/       Manski's estimator, by branch and bound
    newton       the compiled solver, for dense and sparse regressors
    sample       checked arrays, and the unsmoothed score
"""
