"""Unmodified functions that others wrote, differentiated plainly and with `adapt`, against finite differences.

    python benchmarks/foreign_code.py [-k TEXT] [-v]

A package that is not installed is skipped; the full list is the keys of CASES. The exit status is 1 if any result
is silently wrong.
"""

import argparse
import collections
import importlib
import sys
import warnings

import numpy as np

import chainrules as cr

X = np.array([0.3, 0.7, 1.2, 0.5, 0.9, 1.6])
T = np.array([0.0, 0.4, 1.0, 1.5, 2.1, 3.0])
Y = np.array([1.1, 0.2, 0.8, 1.9, 0.4, 1.3])


def square(x):
    return np.reshape(x[:4], (2, 2)) + 2 * np.eye(2)


def definite(x):
    return square(x) @ square(x).T


# For each module `m`, calls of its functions. Each takes six numbers.
CASES = {
    "numpy.polynomial": {
        "polyval": lambda m, x: m.polynomial.polyval(x[:3], x[3:]),
        "polyval2d": lambda m, x: m.polynomial.polyval2d(x[4], x[5], square(x)),
        "polymul": lambda m, x: m.polynomial.polymul(x[:3], x[3:]),
        "polydiv": lambda m, x: m.polynomial.polydiv(x[:4], x[4:])[0],
        "polyder": lambda m, x: m.polynomial.polyder(x, 2),
        "polyint": lambda m, x: m.polynomial.polyint(x, lbnd=0.5),
        "polyfromroots": lambda m, x: m.polynomial.polyfromroots(x),
        "polyroots": lambda m, x: m.polynomial.polyroots(x[:3] * [-1, 1, 1]),
        "polyfit": lambda m, x: m.polynomial.polyfit(x, Y, 2),
        "polyvander": lambda m, x: m.polynomial.polyvander(x, 3),
        "chebval": lambda m, x: m.chebyshev.chebval(x[:2], x[2:]),
        "chebmul": lambda m, x: m.chebyshev.chebmul(x[:3], x[3:]),
        "cheb2poly": lambda m, x: m.chebyshev.cheb2poly(x),
        "chebfit": lambda m, x: m.chebyshev.chebfit(T, x, 3),
        "legval": lambda m, x: m.legendre.legval(x[0], x[1:]),
        "legder": lambda m, x: m.legendre.legder(x),
        "legint": lambda m, x: m.legendre.legint(x),
        "hermval": lambda m, x: m.hermite.hermval(x[:2], x[2:]),
        "lagmul": lambda m, x: m.laguerre.lagmul(x[:3], x[3:]),
        "Polynomial": lambda m, x: (m.Polynomial(x[:3]) ** 2 + 1).deriv()(x[3:]),
        "Chebyshev.fit": lambda m, x: m.Chebyshev.fit(T, x, 2)(0.7),
    },
    "scipy.stats": {
        "gmean": lambda m, x: m.gmean(x),
        "hmean": lambda m, x: m.hmean(x),
        "skew": lambda m, x: m.skew(x),
        "kurtosis": lambda m, x: m.kurtosis(x),
        "moment": lambda m, x: m.moment(x, 3),
        "zscore": lambda m, x: m.zscore(x),
        "sem": lambda m, x: m.sem(x),
        "variation": lambda m, x: m.variation(x),
        "entropy": lambda m, x: m.entropy(x, Y),
        "trim_mean": lambda m, x: m.trim_mean(x, 0.2),
        "iqr": lambda m, x: m.iqr(x),
        "median_abs_deviation": lambda m, x: m.median_abs_deviation(x**2),
        "circmean": lambda m, x: m.circmean(x),
        "pearsonr": lambda m, x: m.pearsonr(x, Y).statistic,
        "linregress": lambda m, x: m.linregress(T, x).slope,
        "ttest_1samp": lambda m, x: m.ttest_1samp(x, 0.5).statistic,
        "wasserstein_distance": lambda m, x: m.wasserstein_distance(x, Y + 0.03),
        "boxcox_llf": lambda m, x: m.boxcox_llf(0.5, x),
        "gaussian_kde": lambda m, x: m.gaussian_kde(x)(T),
        "norm.logpdf": lambda m, x: m.norm.logpdf(x[2:], x[0], x[1]),
        "gamma.pdf": lambda m, x: m.gamma(x[0] + 1).pdf(x[1:]),
        "skewnorm.pdf": lambda m, x: m.skewnorm.pdf(x[1:], x[0]),
    },
    "scipy.spatial.distance": {
        "euclidean": lambda m, x: m.euclidean(x, Y),
        "cosine": lambda m, x: m.cosine(x, Y),
        "correlation": lambda m, x: m.correlation(x, Y),
        "minkowski": lambda m, x: m.minkowski(x, Y, 3),
        "mahalanobis": lambda m, x: m.mahalanobis(x[4:], Y[:2], definite(x)),
        "jensenshannon": lambda m, x: m.jensenshannon(x, Y),
        "canberra": lambda m, x: m.canberra(x, Y),
        "braycurtis": lambda m, x: m.braycurtis(x, Y),
        "pdist": lambda m, x: m.pdist(x.reshape(3, 2)),
    },
    "scipy.linalg": {
        "toeplitz": lambda m, x: m.toeplitz(x[:3]),
        "circulant": lambda m, x: m.circulant(x),
        "companion": lambda m, x: m.companion(x),
        "block_diag": lambda m, x: m.block_diag(square(x), x[4:]),
        "khatri_rao": lambda m, x: m.khatri_rao(square(x), definite(x)),
        "expm": lambda m, x: m.expm(square(x)),
        "sinm": lambda m, x: m.sinm(square(x)),
        "polar": lambda m, x: m.polar(square(x))[0],
        "cho_solve": lambda m, x: m.cho_solve(m.cho_factor(definite(x)), x[4:]),
        "orthogonal_procrustes": lambda m, x: m.orthogonal_procrustes(x.reshape(3, 2), Y.reshape(3, 2))[0],
    },
    "scipy.integrate": {
        "trapezoid": lambda m, x: m.trapezoid(x**2, T),
        "simpson": lambda m, x: m.simpson(x**2, x=T),
        "cumulative_trapezoid": lambda m, x: m.cumulative_trapezoid(Y, x),
        "romb": lambda m, x: m.romb(x[:5] ** 2),
        "fixed_quad": lambda m, x: m.fixed_quad(lambda t: np.sin(x[0] * t), x[1], x[2])[0],
        "quad": lambda m, x: m.quad(lambda t: np.sin(x[0] * t), x[1], x[2])[0],
    },
    "scipy.interpolate": {
        "interp1d": lambda m, x: m.interp1d(T, x)(Y),
        "lagrange": lambda m, x: m.lagrange(T[:3], x[:3])(0.7),
        "barycentric_interpolate": lambda m, x: m.barycentric_interpolate(T, x, Y),
        "krogh_interpolate": lambda m, x: m.krogh_interpolate(T, x, Y),
        "CubicSpline": lambda m, x: m.CubicSpline(T, x)(Y),
        "pade": lambda m, x: m.pade(x[:4], 1)[0](0.3),
    },
    "scipy.signal": {
        "detrend": lambda m, x: m.detrend(x),
        "hilbert": lambda m, x: m.hilbert(x),
        "fftconvolve": lambda m, x: m.fftconvolve(x, Y),
        "freqz": lambda m, x: m.freqz(x[:3], x[3:], T)[1],
        "chirp": lambda m, x: m.chirp(T, x[0], 2.0, x[1]),
        "gausspulse": lambda m, x: m.gausspulse(x, fc=0.5),
        "periodogram": lambda m, x: m.periodogram(x)[1],
        "savgol_filter": lambda m, x: m.savgol_filter(x, 5, 2),
        "lp2lp_zpk": lambda m, x: m.lp2lp_zpk(x[:2], -x[2:5], x[5], 2.0)[1],
    },
    "scipy.optimize": {
        "rosen": lambda m, x: m.rosen(x),
        "rosen_der": lambda m, x: m.rosen_der(x),
        "rosen_hess": lambda m, x: m.rosen_hess(x),
        "brentq": lambda m, x: m.brentq(lambda t: t**3 - x[0], 0, 2, xtol=1e-14),
    },
    "scipy.special": {
        "softmax": lambda m, x: m.softmax(x),
        "logsumexp": lambda m, x: m.logsumexp(x),
        "multigammaln": lambda m, x: m.multigammaln(x + 2, 3),
        "diric": lambda m, x: m.diric(x, 3),
    },
    "scipy.constants": {"convert_temperature": lambda m, x: m.convert_temperature(x, "C", "F")},
    "scipy.spatial.transform": {"Rotation": lambda m, x: m.Rotation.from_rotvec(x[:3]).apply(x[3:])},
    "transforms3d": {
        "euler2mat": lambda m, x: m.euler.euler2mat(*x[:3]),
        "mat2euler": lambda m, x: m.euler.mat2euler(np.outer(x[:3], x[3:]) + np.eye(3)),
        "euler2quat": lambda m, x: m.euler.euler2quat(*x[:3]),
        "quat2mat": lambda m, x: m.quaternions.quat2mat(x[:4]),
        "qmult": lambda m, x: m.quaternions.qmult(x[:4], x[2:]),
        "rotate_vector": lambda m, x: m.quaternions.rotate_vector(x[3:], x[:4]),
        "axangle2mat": lambda m, x: m.axangles.axangle2mat(x[:3], x[3]),
        "compose": lambda m, x: m.affines.compose(x[:3], np.eye(3), x[3:]),
    },
    "pyquaternion": {
        "rotate": lambda m, x: m.Quaternion(x[:4]).rotate(x[3:]),
        "product": lambda m, x: (m.Quaternion(axis=x[:3], angle=x[3]) * m.Quaternion(*x[2:])).elements,
    },
    "fluids": {
        "Reynolds": lambda m, x: m.Reynolds(V=x[0], D=x[1], rho=x[2], mu=x[3]),
        "friction_factor": lambda m, x: m.friction_factor(1e5 * x[0], 1e-4 * x[1]),
        "drag_sphere": lambda m, x: m.drag_sphere(100 * x[0]),
        "ATMOSPHERE_1976": lambda m, x: m.ATMOSPHERE_1976(5000 * x[0]).rho,
        "TANK": lambda m, x: m.TANK(D=x[2], L=x[5], horizontal=True).V_from_h(x[0]),
    },
    "ht": {
        "LMTD": lambda m, x: m.LMTD(100 + x[0], 60 + x[1], 30 + x[2], 40 + x[3]),
        "effectiveness_from_NTU": lambda m, x: m.effectiveness_from_NTU(x[2], x[0], "counterflow"),
        "turbulent_Gnielinski": lambda m, x: m.turbulent_Gnielinski(1e5 * x[0], x[1], 0.02 * x[2]),
    },
    "chemicals": {
        "Antoine": lambda m, x: m.Antoine(300 + x[0], 8 + x[1], 1000 * x[2], -x[3]),
        "Rackett": lambda m, x: 1e4 * m.Rackett(270 + x[0], 370 + x[1], 4e6 * x[2], x[0]),
        "iapws97_rho": lambda m, x: m.iapws97_rho(330 + 10 * x[0], 8e5 * x[1]),
    },
    "filterpy.kalman": {
        "predict": lambda m, x: m.predict(x[4:], definite(x), square(x), np.eye(2))[1],
        "update": lambda m, x: m.update(x[4:], definite(x), Y[:2], np.eye(2), square(x))[0],
        "unscented_transform": lambda m, x: m.unscented_transform(x.reshape(3, 2), Y[:3], Y[3:])[1],
    },
    "pvlib": {
        "get_relative_airmass": lambda m, x: m.atmosphere.get_relative_airmass(40 * x),
        "aoi": lambda m, x: m.irradiance.aoi(*(40 * x[:4])),
        "physical": lambda m, x: m.iam.physical(40 * x),
        "sapm_cell": lambda m, x: m.temperature.sapm_cell(800 * x[0], x[1], x[2], -3.5, -0.06, 3),
    },
    "colour": {
        "XYZ_to_Lab": lambda m, x: m.XYZ_to_Lab(x[:3]),
        "RGB_to_HSV": lambda m, x: m.RGB_to_HSV(x[:3] / 2),
        "delta_E": lambda m, x: m.delta_E(30 * x[:3], 30 * x[3:]),
    },
}


def judge(f, transform):
    """One of "right", "wrong" and "raises", for the value and both modes, and a remark."""

    def flat(g):
        return lambda x: np.ravel(cr.as_array(g(x)))

    plain, traced = flat(f), flat(transform(f))
    y = plain(X.copy())
    want = np.stack([(plain(X + h) - plain(X - h)) / 2e-6 for h in 1e-6 * np.eye(X.size)], -1)
    dy = np.cos(np.arange(y.size))
    try:
        value, pullback = cr.vjp(traced, X)
        pairs = [(value, y), (pullback(dy)[0], (dy @ want).real), (cr.jvp(traced, (X,), (Y,))[1], want @ Y)]
    except Exception as error:
        return "raises", f"{type(error).__name__}: {error}"
    for got, expected in pairs:
        if got.shape != expected.shape or not np.allclose(got, expected, 1e-5, 1e-7 * (1 + np.abs(y).max())):
            return "wrong", f"{got} for {expected}"
    return "right", ""


def outcomes(module, name):
    """The verdicts without `adapt` and with it."""
    m, case = importlib.import_module(module), CASES[module][name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [judge(lambda x: case(m, x), transform) for transform in (lambda f: f, cr.adapt)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-k", default="", help="only the functions whose full name contains this")
    parser.add_argument("-v", action="store_true", help="show the errors")
    options = parser.parse_args()
    counts = collections.Counter()
    for module, cases in CASES.items():
        for name in [name for name in cases if options.k in f"{module}.{name}"]:
            try:
                (plain, plain_remark), (adapted, remark) = outcomes(module, name)
            except ImportError:
                counts["skipped"] += 1
                continue
            kind = "right plainly" if plain == "right" else "right only with adapt" if adapted == "right" else "raise"
            kind = "SILENTLY WRONG" if "wrong" in (plain, adapted) else kind
            counts[kind] += 1
            counts["right with adapt"] += adapted == "right"
            print(f"{module + '.' + name:50} {plain:8} {adapted}")
            if options.v and (remark or plain == "wrong"):
                print("    " + (plain_remark if plain == "wrong" else remark).replace("\n", "\n    "))
    for kind in ("right plainly", "right only with adapt", "raise", "SILENTLY WRONG", "skipped", "right with adapt"):
        print(f"{kind}: {counts[kind]}")
    return bool(counts["SILENTLY WRONG"])


if __name__ == "__main__":
    sys.exit(main())
