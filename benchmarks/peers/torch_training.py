"""Training in torch: eager, compiled, and with gpytorch's or torchopt's parts."""

import math
from collections.abc import Callable, Iterator

import gpytorch
import numpy as np
import torch
import torchopt

from benchmarks.peers import objectives
from benchmarks.peers.objectives import Objective, Params, Tensor
from benchmarks.workloads import BASELINE, INNER_RATE, LEARNING_RATE, Point, Workload

HYPER_PRIOR_STD = 3.0


class Training:
    """Fused Adam on an objective, from the parameters of `start`.

    PACOH's particles are the rows of one matrix, so that the hyper-prior, SVGD and Adam each take
    a few operations in all, not a few for each layer.
    """

    def __init__(
        self, workload: Workload, start: Point, objective: Objective, compiled: bool = False
    ) -> None:
        self._workload, self._start, self._objective = workload, start, objective
        self._x, self._y = torch.tensor(workload.x), torch.tensor(workload.y)
        self._y = self._y if self._y.is_floating_point() else self._y.long()
        self._shapes = {name: a.shape for name, a in start.params.items()}
        self._leaves = [torch.tensor(a) for a in start.params.values()]
        self._has_particles = workload.family in ("gp", "bnn")
        if self._has_particles:
            self._leaves = [torch.cat([a.reshape(len(a), -1) for a in self._leaves], dim=1)]
        self._adam = torch.optim.Adam(self._leaves, LEARNING_RATE, fused=True)
        self._loss, self._svgd = self._eager_loss, _svgd
        self._traced = None
        if compiled and workload.inner_steps:
            # A compiled function has no second backward pass, so both are compiled as one.
            self._traced = torch.compile(torch.func.grad(self._eager_loss), dynamic=False)
            return
        if compiled:
            self._loss, self._svgd = (torch.compile(f, dynamic=False) for f in (self._loss, _svgd))
        for leaf in self._leaves:
            leaf.requires_grad_()

    num_threads = staticmethod(torch.get_num_threads)

    def gradient(self) -> dict[str, np.ndarray]:
        """What Adam would get on the rows and noise of `start`."""
        ids, noise = torch.tensor(self._start.ids), torch.tensor(self._start.noise)
        rows = slice(self._workload.rows_per_step)
        self._differentiate(self._x[ids, rows].contiguous(), self._y[ids, rows].contiguous(), noise)
        return {name: a.numpy() for name, a in self._named([a.grad for a in self._leaves]).items()}

    def run(self, num_steps: int) -> None:
        """Draw a batch and its noise, differentiate and update, `num_steps` times."""
        (num_tasks, num_rows), workload = self._y.shape, self._workload
        for _ in range(num_steps):
            if workload.rows_per_step:
                rows = torch.randint(num_rows, (num_tasks, workload.rows_per_step))
                index = torch.arange(num_tasks)[:, None], rows
            else:
                index = torch.randperm(num_tasks)[: workload.tasks_per_step]
            self._differentiate(
                self._x[index], self._y[index], torch.randn(self._start.noise.shape)
            )
            self._adam.step()

    def _differentiate(self, *batch: Tensor) -> None:
        if self._traced:
            gradients = self._traced(self._leaves, *batch)
        else:
            gradients = torch.autograd.grad(self._loss(self._leaves, *batch), self._leaves)
        if self._has_particles:
            particles = self._leaves[0].detach()
            gradient = gradients[0].add(particles, alpha=HYPER_PRIOR_STD**-2)
            gradients = [self._svgd(particles, gradient) if len(particles) > 1 else gradient]
        for leaf, gradient in zip(self._leaves, gradients, strict=True):
            leaf.grad = gradient.contiguous()

    def _eager_loss(self, leaves: list[Tensor], *batch: Tensor) -> Tensor:
        return self._objective(self._named(leaves), *batch)

    def _named(self, leaves: list[Tensor]) -> Params:
        shapes = self._shapes
        if self._has_particles:
            blocks = leaves[0].split([math.prod(shape[1:]) for shape in shapes.values()], dim=1)
            leaves = [a.view(shape) for a, shape in zip(blocks, shapes.values(), strict=True)]
        return dict(zip(shapes, leaves, strict=True))


def peers(workload: Workload, start: Point, compiled: bool) -> Iterator[tuple[str, Training]]:
    """Each way to train on this workload in torch, by name."""
    make: dict[str, Callable[[Workload], Objective]] = {
        "gp": objectives.gp,
        "bnn": objectives.bnn,
        "maml": objectives.maml,
        "conv4": objectives.maml,
        "mlap": objectives.mlap,
    }
    objective = make[workload.family](workload)
    yield BASELINE, Training(workload, start, objective)
    if compiled:
        torch.compiler.reset()
        yield "torch.compile", Training(workload, start, objective, compiled=True)
    if workload.family == "gp":
        yield "gpytorch", Training(workload, start, objectives.gp(workload, _gpytorch_density()))
    if workload.family == "conv4":
        for name, pools_first in ("task by task", True), ("task by task, group_norm", False):
            by_task = objectives.maml_by_task(workload, pools_first)
            yield f"torch, {name} (ours)", Training(workload, start, by_task)
    if workload.inner_steps:
        yield "torchopt", Training(workload, start, objectives.maml(workload, _torchopt_descent))


def _svgd(particles: Tensor, gradient: Tensor) -> Tensor:
    count = len(particles)
    distances = torch.cdist(particles, particles).square()
    upper = torch.triu_indices(count, count, 1)
    bandwidth = distances[upper[0], upper[1]].median() / math.log(count + 1)
    kernel = (-distances / bandwidth).exp()
    repulsion = (torch.diag(kernel.sum(1)) - kernel) * (2 / bandwidth)
    return torch.addmm(kernel @ gradient, repulsion, particles, beta=1 / count, alpha=-1 / count)


def _gpytorch_density() -> Callable[..., Tensor]:
    kernel = gpytorch.kernels.RBFKernel().initialize(lengthscale=0.5**0.5).requires_grad_(False)

    def log_density(
        y: Tensor, mean: Tensor, features: Tensor, variance: Tensor, noise_variance: Tensor
    ) -> Tensor:
        covariance = (kernel(features).evaluate_kernel() * variance).add_diagonal(
            noise_variance[..., 0].expand_as(mean)
        )
        return gpytorch.distributions.MultivariateNormal(mean, covariance).log_prob(y)

    return log_density


def _torchopt_descent(weights: Params, gradient: Params) -> Params:
    sgd = torchopt.sgd(INNER_RATE)
    updates, _ = sgd.update(gradient, sgd.init(weights), inplace=False)
    return torchopt.apply_updates(weights, updates, inplace=False)
