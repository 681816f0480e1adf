"""The coefficients of the Rosenbrock methods, in the form that needs no product with J."""

import dataclasses
import math

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Tableau:
    """With F = h f and J its Jacobian, stage i of a step solves

        (M / gamma - J) u_i = F(t + times_i h, y + states_i u) + M carries_i u + drifts_i h F_t.

    At the fraction s of the step, the dense output adds s (1 - s) sum_p s^p bends_p u to the chord.
    """

    order: int
    error_order: int
    gamma: float
    times: np.ndarray
    states: np.ndarray
    carries: np.ndarray
    drifts: np.ndarray
    solution: np.ndarray
    error: np.ndarray
    bends: np.ndarray
    is_stiffly_accurate: bool  # both the solution and the one that it is compared with


def _below_diagonal(*rows: list[float]) -> np.ndarray:
    return np.array([[*row, *[0] * (len(rows) + 1 - len(row))] for row in ([], *rows)])


def _rosenbrock23() -> Tableau:
    """Shampine and Reichelt, The MATLAB ODE Suite (1997), whose stages k are Gamma^-1 u."""
    gamma, e32 = 1 / (2 + math.sqrt(2)), 6 + math.sqrt(2)
    alphas = _below_diagonal([1 / 2], [0, 1])
    gammas = gamma * (np.eye(3) + _below_diagonal([-1], [e32 - 2, -e32]))
    to_k = np.tril(np.linalg.inv(gammas))
    return Tableau(
        order=2,
        error_order=3,
        gamma=gamma,
        times=alphas.sum(axis=1),
        states=alphas @ to_k,
        carries=-np.tril(to_k, -1),
        drifts=gammas.sum(axis=1),
        solution=to_k[1],
        error=np.array([1, -2, 1]) / 6 @ to_k,
        bends=(to_k[:1] - to_k[1:2]) / (1 - 2 * gamma),
        is_stiffly_accurate=False,
    )


def _rodas5p() -> Tableau:
    """Steinebach, BIT Numerical Mathematics 63 (2023)."""
    gamma = 0.21193756319429014
    # fmt: off
    sixth = [-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
             0.030198172008377946]
    times = [0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664]
    drifts = [gamma, -2 * gamma, -0.3384627126235924, 1.8046452872882734, 2.325825639765069]
    states = _below_diagonal(
        [3],
        [2.849394379747939, 0.45842242204463923],
        [-6.954028509809101, 2.489845061869568, -10.358996098473584],
        [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
        sixth,
        [*sixth, 1],
        [*sixth, 1, 1],
    )
    carries = _below_diagonal(
        [-14.155112264123755],
        [-17.97296035885952, -2.859693295451294],
        [147.12150275711716, -1.41221402718213, 71.68940251302358],
        [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306],
        [24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
         -0.6610691825249471],
        [30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
         -19.097331116725623, -28.087943162872662],
        [37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
         -40.06618937091002, -54.66780262877968, -9.48861652309627],
    )
    bends = [
        [25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
         0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493],
        [-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
         20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372],
        [11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
         -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722],
    ]
    # fmt: on
    return Tableau(
        order=5,
        error_order=5,
        gamma=gamma,
        times=np.array([*times, 1, 1, 1]),
        states=states,
        carries=carries,
        drifts=np.array([*drifts, 0, 0, 0]),
        solution=np.array([*sixth, 1, 1, 1]),
        error=np.eye(8)[-1],
        bends=np.array(bends),
        is_stiffly_accurate=True,
    )


ROSENBROCK23, RODAS5P = _rosenbrock23(), _rodas5p()
