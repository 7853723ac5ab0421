import numpy as np
from scipy import special as sp

from chainrules.scipy import special
from chainrules.scipy.special._hypergeometric import _in_no_degree
from chainrules.testing import constant
from tests.rules.case import Case
from tests.scipy.case import lean

X, Y = np.array([-1.3, 0.4, 2.2]), np.array([0.7, -0.2, 1.1])
A, B = np.array([0.6, 1.7, 4.2]), np.array([2.3, 0.8, 3.1])
P, Q = np.array([0.1, 0.45, 0.8]), np.array([0.3, 0.9, 0.2])
Z = np.array([0.6 + 0.4j, -1.3 - 0.7j, 2.1 + 1.5j])
N, K = np.array([0, 1, 4]), np.array([0, 2, 5])
M = np.array([[0.3, -1.2, 3.5], [2.0, 0.1, 0.4]])

ARGUMENTS = [
    (
        (X,),
        """erf erfc erfcx erfi dawsn wofz ndtr log_ndtr expit log_expit softplus exprel expm1 exp2 exp10 cbrt cosm1
        sindg cosdg tandg cotdg gamma gammaln rgamma psi i0 i1 i0e i1e j0 j1 expi airy fresnel sici shichi sinc
        wrightomega softmax log_softmax logsumexp""",
    ),
    ((A,), "loggamma log1p y0 y1 k0 k1 k0e k1e exp1 spence lambertw ellipkm1 factorial entr zeta zetac"),
    ((P,), "erfinv erfcinv ndtri logit ellipk ellipe"),
    (
        (Z,),
        """erf erfc erfcx erfi dawsn wofz ndtr log_ndtr gamma loggamma rgamma psi expm1 log1p exp1 expi spence lambertw
        wrightomega airy fresnel sici shichi softmax log_softmax logsumexp""",
    ),
    (
        (A, B),
        """agm beta betaln poch binom xlogy xlog1py rel_entr kl_div powm1
        yv jve yve hankel1 hankel2 hankel1e hankel2e jvp yvp ivp kvp h1vp h2vp struve modstruve""",
    ),
    ((A, X), "huber pseudo_huber boxcox boxcox1p owens_t"),
    ((P, Y), "inv_boxcox inv_boxcox1p"),
    ((A, B, P), "hyperu radian"),
    ((N, A), "polygamma yn kn expn pdtr pdtrc spherical_jn spherical_yn spherical_in spherical_kn"),
    ((N, X), "eval_legendre eval_chebyt eval_chebyu eval_laguerre eval_hermite eval_hermitenorm"),
]

# Their derivatives sum expansions. test_digits.py tries each region of those.
EXPANDED = [
    ((1.7, 0.8), "gammainc gammaincc chdtr chdtrc iv ive jv kv kve stdtr hyp0f1"),
    ((1.7, 0.3), "gammaincinv gammainccinv chdtri stdtrit"),
    ((4.0, 0.3), "ellipkinc ellipeinc"),
    ((1.7, 2.3, 0.3), "betainc betaincc betaincinv betainccinv fdtr fdtrc fdtri gdtr gdtrc elliprf elliprd hyp1f1"),
    ((1.2, 0.7, 2.3, -1.5), "hyp2f1"),
    ((1.2, 0.7, 2.3, 0.3), "hyp2f1"),
    ((3.0, 0.0), "stdtr"),
    ((A[:, None], B), "gammainc"),
]
CASES = [
    Case(_in_no_degree, 0.3, constant(2.0)),
    *(Case(getattr(special, name), *args) for args, names in ARGUMENTS for name in names.split()),
    *(Case(f, constant(1.5), Z) for f in (sp.iv, sp.jv, sp.kv, sp.kve, sp.yv, sp.hankel1e, sp.hyp0f1)),
    *(lean(Case(getattr(special, name), *args)) for args, names in EXPANDED for name in names.split()),
    Case(sp.hyp1f1, constant(1.2), constant(2.3), Z),
    Case(sp.eval_legendre, N, Z),
    *(Case(f, -N, X) for f in (sp.eval_legendre, sp.eval_chebyt, sp.eval_chebyu)),
    Case(sp.voigt_profile, 0.5, constant(0.0), 1.0),
    Case(sp.ndtri_exp, -A),
    Case(sp.gammasgn, X),
    Case(sp.round, X),
    Case(sp.xlogy, Z, X),
    Case(sp.gammainc, np.float32(A), np.float32(B)).to_order(1),
    Case(sp.gammainc, 2.0, constant(3.5)).to_order(3),
    Case(sp.gammaln, A).to_order(3),
    Case(sp.log_ndtr, X).to_order(3),
    Case(sp.erfcx, np.float32(X)),
    Case(sp.rgamma, np.array([-2.0, 0.0])),
    Case(sp.binom, 2.0, 3.0),
    Case(sp.poch, -1.0, constant(3.0)),
    Case(sp.ellipk, np.array([0.0, -3.0])),
    Case(sp.ellipe, np.array([0.0, -3.0])),
    *(Case(f, 0.0) for f in (sp.i1, sp.j1, sp.exprel, special.lambertw)),
    Case(sp.spence, 1.0),
    Case(sp.boxcox, A, 0.0),
    Case(sp.voigt_profile, X, A, B),
    Case(sp.eval_gegenbauer, N, constant(A), X),
    Case(sp.eval_genlaguerre, N, constant(A), X),
    Case(sp.eval_jacobi, N, constant(A), constant(B), X),
    *(Case(f, K, 5, P) for f in (sp.bdtr, sp.bdtrc, sp.nbdtr, sp.nbdtrc)),
    Case(special.lambertw, Z, k=-1),
    Case(special.spherical_jn, N, A, derivative=True),
    Case(special.jvp, 1, A, 2),
    Case(special.multigammaln, A + 1, 3),
    Case(special.comb, A + 3, B),
    Case(special.zeta, A + 1, q=B),
    Case(special.softmax, M, axis=1),
    Case(special.log_softmax, np.float32(M), 0),
    Case(special.log_softmax, M, axis=(0, 1)),
    Case(special.logsumexp, M, axis=-1, keepdims=True).to_order(3),
    Case(special.logsumexp, np.float32(M), 0),
    Case(special.logsumexp, 0.3),
    Case(special.logsumexp, M, 1, A),
    Case(special.logsumexp, X, 1, M, return_sign=True),
    Case(special.logsumexp, [0.3, 1.2], None, [0.0, 2.0]),
]
