"""Fits a model with an external tool, in that tool's own Python environment.

    python external_baselines.py TOOL RECORDS.npz ORDER SECONDS RESULT.json

This file therefore cannot import frame_ecology, and imports each tool only when it is used. Each
tool is given the true order, and otherwise has about the settings of its README's example.
"""

import json
import signal
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

BURN_IN_ROWS = 50  # The number of test rows used to estimate the free run's initial state.


def predict_with_deepsi(records: Any, order: int, seconds: float) -> Any:
    """Fit once, keeping the checkpoint with the lowest error on the last fifth of the log."""
    import deepSI
    import torch

    torch.manual_seed(0)
    log = deepSI.Input_output_data(u=records["u"], y=records["y"])
    test = deepSI.Input_output_data(u=records["u_test"], y=records["y_test"])
    model = deepSI.SUBNET(*deepSI.get_nu_ny_and_auto_norm(log), nx=order, feedthrough=True)
    split_index = len(log) * 4 // 5
    # Raise KeyboardInterrupt on SIGPROF, which stops `fit` at the CPU time limit.
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    deepSI.fit(model, log[:split_index], log[split_index:][:4000], n_its=10**9, T=32)
    return model.simulate(test[BURN_IN_ROWS - model.na :]).y[model.na :]


def predict_with_jax_sysid(records: Any, order: int, seconds: float) -> Any:
    """Fit with random restarts for `seconds`, keeping the model with the lowest training error."""
    import jax.numpy as jnp
    from jax_sysid.models import Model

    def apply_net(x: Any, u: Any, weights: Any) -> Any:
        linear, hidden_weight, bias, output_weight, offset = weights
        inputs = jnp.concatenate([x, u])
        return linear @ inputs + output_weight @ jnp.tanh(hidden_weight @ inputs + bias) + offset

    def compute_next_state(x: Any, u: Any, params: Any) -> Any:
        return apply_net(x, u, params[:5])

    def compute_output(x: Any, u: Any, params: Any) -> Any:
        return apply_net(x, u, params[5:])

    def initialize_weights(output_dim: int) -> list[Any]:
        shapes = (output_dim, order + 1), (16, order + 1), (16,), (output_dim, 16), (output_dim,)
        return [rng.normal(0, 0.1, shape) for shape in shapes]

    def standardize_signal(name: str) -> Any:
        training_signal = records[name[0]]
        return ((records[name] - training_signal.mean()) / training_signal.std())[:, None]

    rng, fits, deadline = np.random.default_rng(0), [], time.process_time() + seconds
    while time.process_time() < deadline:
        weights = initialize_weights(order) + initialize_weights(1)
        weights[0][:, :order] = 0.5 * np.eye(order)
        model = Model(order, 1, 1, state_fcn=compute_next_state, output_fcn=compute_output)
        model.init(params=weights)
        model.loss(rho_x0=1e-4, rho_th=1e-4)
        model.optimization(adam_epochs=1000, lbfgs_epochs=1000, iprint=-1)
        model.fit(standardize_signal("y"), standardize_signal("u"))
        residuals = model.predict(model.x0, standardize_signal("u"))[0] - standardize_signal("y")
        fits.append((np.nan_to_num(np.square(residuals).mean(), nan=np.inf), model))
    model = min(fits, key=lambda fit: fit[0])[1]
    controls, observations = standardize_signal("u_test"), standardize_signal("y_test")
    initial_state = model.learn_x0(controls[:BURN_IN_ROWS], observations[:BURN_IN_ROWS])
    predictions = np.asarray(model.predict(initial_state, controls)[0])[BURN_IN_ROWS:, 0]
    return predictions * records["y"].std() + records["y"].mean()


TOOLS = {"deepsi": predict_with_deepsi, "jax_sysid": predict_with_jax_sysid}


def compute_rmse(predictions: Any, targets: Any) -> float:
    return float(np.sqrt(np.square(predictions - targets[BURN_IN_ROWS:]).mean()))


def main(tool: str, path: str, order: str, seconds: str, result_path: str) -> None:
    records = np.load(path)
    predictions = TOOLS[tool](records, int(order), float(seconds))
    rmse = compute_rmse(predictions, records["y_test"])
    Path(result_path).write_text(json.dumps({"rmse": rmse, "seconds": time.process_time()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
