"""The workloads' objectives in torch, batched over tasks and particles. They are our own code.

Each takes parameters under pacjax's names, one step's `[tasks, rows, ...]` arrays, and standard
normal noise. Constants are the defaults of the learners in `benchmarks.workloads`.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from benchmarks.workloads import INNER_RATE, Workload

Tensor = Any
Params = dict[str, Tensor]
Objective = Callable[[Params, Tensor, Tensor, Tensor], Tensor]


def gp(workload: Workload, log_density: Callable[..., Tensor] | None = None) -> Objective:
    """PACOH-GP, without its hyper-prior. `log_density` is that of `gaussian_process`."""

    def objective(params: Params, x: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        rows = x.flatten(0, 1).expand(len(params["log_noise"]), -1, -1)
        mean = _stacked_mlp(params, "mean", rows, torch.tanh).view(-1, *y.shape)
        features = _stacked_mlp(params, "kernel/features", rows, torch.tanh).view(*mean.shape, 2)
        variances = 0.5 * params["kernel/log_variance"].exp(), _noise_std(params["log_noise"]) ** 2
        log_z = (log_density or gaussian_process)(
            y, mean, features, *(variance.view(-1, 1, 1, 1) for variance in variances)
        )
        return _energy(workload, log_z)

    return objective


def gaussian_process(
    y: Tensor, mean: Tensor, features: Tensor, variance: Tensor, noise_variance: Tensor
) -> Tensor:
    """The log marginal likelihood, `[particles, tasks]`."""
    rows = y.shape[-1]
    distances = (features[..., None, :] - features[..., None, :, :]).square().sum(-1)
    factor = torch.linalg.cholesky(variance * (-distances).exp() + noise_variance * torch.eye(rows))
    whitened = torch.linalg.solve_triangular(factor, (y - mean)[..., None], upper=False)[..., 0]
    terms = 0.5 * whitened.square() + factor.diagonal(dim1=-2, dim2=-1).log()
    return -terms.sum(-1) - rows * math.log(2 * math.pi) / 2


def bnn(workload: Workload) -> Objective:
    """PACOH-NN, without its hyper-prior. As in pacjax, all tasks share mirrored draws."""

    def objective(params: Params, x: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        means = {name[5:]: value for name, value in params.items() if name.startswith("mean/")}
        count = len(means["likelihood/log_noise"])
        blocks = torch.cat([noise, -noise]).split([a[0].numel() for a in means.values()], dim=1)
        drawn = {}
        for (name, mean), block in zip(means.items(), blocks, strict=True):
            std = 0.05 * params[f"log_std_factor/{name}"].exp()
            unit = block.view(-1, *mean.shape[1:])
            drawn[name] = torch.addcmul(mean[:, None], std[:, None], unit).flatten(0, 1)
        std = _noise_std(drawn["likelihood/log_noise"])[..., None]
        rows = x.flatten(0, 1).expand(len(std), -1, -1)
        outputs = _stacked_mlp(drawn, "weights", rows, torch.relu).view(-1, *y.shape)
        losses = 0.5 * ((y - outputs) / std).square() + (std * math.sqrt(2 * math.pi)).log()
        log_weights = -losses.sum(-1).view(count, -1, len(y))
        return _energy(workload, log_weights.logsumexp(1) - math.log(log_weights.shape[1]))

    return objective


def maml(
    workload: Workload, descend: Callable[[Params, Params], Params] | None = None
) -> Objective:
    """Second-order MAML through `torch.func`. `descend(weights, gradient)` is one inner step."""
    loss, shots = _conv4_loss if workload.family == "conv4" else _mlp_loss, workload.shots

    def of_task(weights: Params, x: Tensor, y: Tensor) -> Tensor:
        for _ in range(workload.inner_steps):
            gradient = torch.func.grad(loss)(weights, x[:shots], y[:shots])
            weights = (descend or _descend)(weights, gradient)
        return loss(weights, x[shots:], y[shots:])

    return lambda params, x, y, noise: torch.func.vmap(of_task, (None, 0, 0))(params, x, y).mean()


def maml_by_task(workload: Workload, pools_first: bool) -> Objective:
    """One inner step of Conv4, task by task, which spares torch its slow grouped convolutions."""
    shots = workload.shots

    def of_task(weights: Params, x: Tensor, y: Tensor) -> Tensor:
        loss = _conv4_loss(weights, x[:shots], y[:shots], pools_first)
        gradient = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        adapted = _descend(weights, dict(zip(weights, gradient, strict=True)))
        return _conv4_loss(adapted, x[shots:], y[shots:], pools_first)

    return lambda params, x, y, noise: (
        sum(of_task(params, *task) for task in zip(x, y, strict=True)) / len(x)
    )


def mlap(workload: Workload) -> Objective:
    """Guan & Lu's Catoni bound. `local/` has each task's posterior, as an offset from the prior."""
    (n, m), confidence = workload.y.shape, math.log(2 / 0.1)
    prior_std, posterior_std = 2000.0, 1e-3
    jitter = posterior_std**2

    def objective(params: Params, x: Tensor, y: Tensor, noise: Tensor) -> Tensor:
        posterior, task_kl, norm, dim = {}, 0.0, 0.0, 0
        for name in [name[11:] for name in params if name.startswith("prior/mean/")]:
            shift, log_ratio = params[f"local/mean/{name}"], params[f"local/log_var/{name}"]
            mean, log_var = params[f"prior/mean/{name}"], params[f"prior/log_var/{name}"]
            ratio = log_ratio.exp()
            posterior[f"mean/{name}"], posterior[f"var/{name}"] = (
                mean + shift,
                log_var.exp() * ratio,
            )
            # Sums over tasks come first, so that the prior's terms are computed once.
            spread = ratio.sum(0) + (shift.square().sum(0) + n * jitter) * (-log_var).exp()
            task_kl = task_kl + (spread * math.exp(jitter / 2) - log_ratio.sum(0) - n).sum() / 2
            norm, dim = norm + mean.square().sum() + log_var.square().sum(), dim + 2 * mean.numel()
        layers = _layer_names(posterior, "mean")
        widths = [posterior[f"mean/{layer}/bias"].shape[-1] for layer in layers]
        for layer, unit in zip(layers, noise.split(widths, dim=-1), strict=True):
            std = _stacked_dense(posterior, f"var/{layer}", x.square()).sqrt()
            x = torch.addcmul(_stacked_dense(posterior, f"mean/{layer}", x), std, unit)
            x = x if layer == "head" else functional.elu(x)
        risk = functional.cross_entropy(x.flatten(0, 1), y.flatten())
        narrowing = posterior_std / prior_std
        hyper_kl = dim * ((narrowing**2 - 1) / 2 - math.log(narrowing)) + norm / (2 * prior_std**2)
        of_tasks = 1.5 * (math.log(3) * risk + (hyper_kl + task_kl + confidence) / (n * m))
        return 2 * (math.log(2) * of_tasks + (hyper_kl + confidence) / n)

    return objective


def _energy(workload: Workload, log_z: Tensor) -> Tensor:
    num_tasks, rows = workload.y.shape
    return log_z.mean(-1).sum() * (-num_tasks / (rows + 1))


def _noise_std(log_noise: Tensor) -> Tensor:
    return 1e-3 + 0.3 * log_noise.exp()


def _layer_names(params: Params, prefix: str) -> list[str]:
    hidden = (f"layer_{i}" for i in range(len(params)))
    return [*(name for name in hidden if f"{prefix}/{name}/bias" in params), "head"]


def _stacked_dense(params: Params, layer: str, x: Tensor) -> Tensor:
    return torch.baddbmm(params[f"{layer}/bias"][:, None], x, params[f"{layer}/kernel"])


def _stacked_mlp(params: Params, prefix: str, x: Tensor, activation: Callable[..., Any]) -> Tensor:
    for layer in _layer_names(params, prefix)[:-1]:
        x = activation(_stacked_dense(params, f"{prefix}/{layer}", x))
    return _stacked_dense(params, f"{prefix}/head", x)


def _descend(weights: Params, gradient: Params) -> Params:
    return {name: torch.add(a, gradient[name], alpha=-INNER_RATE) for name, a in weights.items()}


def _dense(weights: Params, layer: str, x: Tensor) -> Tensor:
    return x @ weights[f"weights/{layer}/kernel"] + weights[f"weights/{layer}/bias"]


def _mlp_loss(weights: Params, x: Tensor, y: Tensor) -> Tensor:
    x = _dense(weights, "layer_1", _dense(weights, "layer_0", x).relu()).relu()
    return (_dense(weights, "head", x)[:, 0] - y).square().mean()


def _conv4_loss(weights: Params, x: Tensor, y: Tensor, pools_first: bool = True) -> Tensor:
    """Pooling before normalising, as pacjax does, gives the same values for less work."""
    x = x.permute(0, 3, 1, 2)
    for i in range(4):
        kernel, log_scale, bias = (
            weights[f"weights/block_{i}/{name}"] for name in ("kernel", "log_scale", "bias")
        )
        x = functional.conv2d(x, kernel.permute(3, 2, 0, 1), padding=1)
        if pools_first:
            groups = x.unflatten(1, (4, -1))
            mean, square = (a.mean((2, 3, 4), keepdim=True) for a in (groups, groups.square()))
            x = functional.max_pool2d(x, 2).unflatten(1, (4, -1))
            scale = (square - mean.square() + 1e-5).rsqrt() * log_scale.exp().view(4, -1, 1, 1)
            x = torch.addcmul(bias.view(4, -1, 1, 1), x - mean, scale).flatten(1, 2).relu()
        else:
            x = functional.max_pool2d(functional.group_norm(x, 4, log_scale.exp(), bias), 2).relu()
    return functional.cross_entropy(_dense(weights, "head", x.flatten(1)), y)
