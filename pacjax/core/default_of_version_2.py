"""The default of format 2, which was one fixed formula, rewritten exactly as a list of parts.

Like every migration, it works on stored names and plain values alone. Model files and checkpoints
both use it.
"""

from typing import Any

import numpy as np

Named = dict[str, np.ndarray]
Header = dict[str, Any]

CENTRE = "frozen/hyper_prior/centre/"

# In the order in which format 2 stacked them.
_LIKELIHOODS = {"warped": "student", "poisson": "poisson", "thresholds": "probit"}
_RENAMED = {"warp": "link", "unrest": "volatility", "sites/level": "sites/task_scale"}
_RENAMED |= {"slack": "level_variance", "swell": "inflation"}
_CHECKSUMS = "the checksum of start", "the checksum of the model that the learner builds on"


def converted(old: Named, header: Header) -> tuple[Named, Header]:
    """A model file's arrays and header. Any other learner is left as it is."""
    call, given = ((header["learner"] or {}).get(key, {}) for key in ("call", "arguments"))
    if call in ("rescaled", "gaussian_hyper_posterior"):
        convert = converted if call == "rescaled" else _around_centre
        new, inner = convert(old, header | {"learner": given["learner"]})
        wrapped = {"call": call, "arguments": given | {"learner": inner["learner"]}}
        return new, inner | {"learner": wrapped}
    if call != "stacked_model":
        return old, header
    settings = header["learner"]["arguments"]
    counts = dict(settings["members"])
    places = [(kind, i) for kind in _LIKELIHOODS for i in range(counts.get(kind, 0))]
    replaced = (
        "params/",
        "frozen/members/",
        "frozen/stack/",
        "posterior/params/",
        "posterior/adapted/",
    )
    new = {name: array for name, array in old.items() if not name.startswith(replaced)}
    members, params, frozen = [], {}, _within("stack/", _stack(_under("frozen/stack/", old)))
    for number, (kind, i) in enumerate(places):
        trained = {name: a[0, i] for name, a in _under(f"params/{kind}/", old).items()}
        fixed = {name: a[i] for name, a in _under(f"frozen/members/{kind}/", old).items()}
        effects = _effects(_under("params/", trained), _under("frame/", fixed))
        described = [[name, len(f.get("columns", ())), size] for name, size, _, f in effects]
        members.append([_LIKELIHOODS[kind], "gated", described])
        own = f"members/{number}/"
        params[f"{own}weights"], frozen[f"{own}root"] = trained["weights"], fixed["root"]
        for name in ("shift", "floor", "is_logged", "mean", "factor"):
            frozen[f"{own}inputs/{name}"] = fixed[f"frame/{name}"]
        frozen |= _within(
            f"{own}likelihood/{_LIKELIHOODS[kind]}/", _likelihood(_under("view/", fixed))
        )
        for place, (name, _, values, arrays) in enumerate(effects):
            params |= _within(f"{own}effects/{place}/{name}/", values)
            frozen |= _within(f"{own}effects/{place}/{name}/", arrays)
        if adapted := _under(f"posterior/adapted/adapted/{kind}/", old):
            found = _adapted({name: a[:, i] for name, a in adapted.items()}, trained)
            new |= _within(f"posterior/adapted/adapted/{number}/", found)

    dtype, shape = old["frozen/scaling/x_mean"].dtype, settings["shape"]
    frozen = {k.replace("/form/", f"/distribution/{shape}/"): a for k, a in frozen.items()}
    params, frozen = ({k: np.asarray(a, dtype) for k, a in p.items()} for p in (params, frozen))
    new |= _within("frozen/", frozen) | {f"params/{k}": a[None] for k, a in params.items()}
    if "posterior" in header:
        new |= {f"posterior/params/{name}": a[None] for name, a in params.items()}
        new |= {f"posterior/adapted/model/{k}": a[None] for k, a in (params | frozen).items()}
        new |= _within("posterior/adapted/context/", _under("posterior/adapted/context/", old))
        new["posterior/adapted/context/lead"] = 0 * new["posterior/adapted/context/last"]
    regressions = {
        key: [*_under(f"stack/{key}/", frozen)] for key in ("weights", "last_value", "width")
    }
    arguments = {
        "members": members,
        "stack": [[key, names] for key, names in regressions.items() if names],
        "distribution": shape,
        "shapes": [
            [k, [*a.shape]] for k, a in _under(f"stack/distribution/{shape}/", frozen).items()
        ],
        "roles": [],
        "ordered": settings["ordered"],
    }
    return new, header | {"learner": {"call": "mixed_stack", "arguments": arguments}}


def converted_run(old: Named, run: Header) -> tuple[Named, Header]:
    """The same for a checkpoint's arrays, and its description of the run."""
    shared = _under("state/shared/", old)
    new_shared, header = converted(shared, {"learner": run["learner"]})
    if header["learner"] == run["learner"]:
        return old, run
    new, names = dict(old), [*_under("params/", shared)]
    # The parameters, and whatever an optimiser keeps for each of them.
    trees = {name.removesuffix(names[0]) for name in old if name.endswith(f"/{names[0]}")}
    for prefix in trees:
        tree = {name: new.pop(prefix + name) for name in names}
        moved = _under("params/", converted(shared | _within("params/", tree), run)[0])
        # Some parameters changed sign. Squared gradients and step sizes keep theirs.
        is_size = "/optimizer_state/" in prefix and all((a >= 0).all() for a in tree.values())
        new |= _within(prefix, {k: np.abs(a) if is_size else a for k, a in moved.items()})
    for prefix in {prefix.split("/")[0] + "/shared/frozen/" for prefix in trees}:
        new = {name: array for name, array in new.items() if not name.startswith(prefix)}
        new |= _within(prefix, _under("frozen/", new_shared))
    state = {name: f"{a.dtype}{list(a.shape)}" for name, a in _under("state/", new).items()}
    # These cannot be worked out again, since a checkpoint does not hold its start.
    run = {name: value for name, value in run.items() if name not in _CHECKSUMS}
    return new, run | {"learner": header["learner"], "state": state}


def _around_centre(old: Named, header: Header) -> tuple[Named, Header]:
    """A hyper-posterior is over the centre's parameters end to end, whose order has changed."""
    centre = _under(CENTRE, old)
    moved, inner = converted(centre, {"learner": header["learner"]})
    if inner["learner"] == header["learner"]:
        return old, header
    places, count = {}, 1
    for name in _in_order(centre):
        places[name] = count + np.arange(centre[name].size).reshape(centre[name].shape)
        count += centre[name].size
    places = converted(centre | places, {"learner": header["learner"]})[0]
    signed = np.concatenate([places[name].ravel() for name in _in_order(places)])
    taken = np.abs(signed).astype(int) - 1
    new = {name: a for name, a in old.items() if not name.startswith((CENTRE, "posterior/"))}
    new["params/mean"] = np.sign(signed) * old["params/mean"][:, taken]
    new["params/log_var"] = old["params/log_var"][:, taken]
    if "posterior" in header:
        drawn = _under("posterior/", old)
        drawn = {k: a for k, a in drawn.items() if k in centre} | _within("posterior/", drawn)
        new |= _within("posterior/", _under("posterior/", converted(centre | drawn, header)[0]))
    # The probe's draw was in the old order. The default has no code of the user's to check.
    return new | _within(CENTRE, moved), header | inner | {"probe": None}


def _in_order(arrays: Named) -> list[str]:
    """The names of the parameters, as JAX lists them."""
    names = (name for name in arrays if name.startswith("params/"))
    return sorted(names, key=lambda n: [s.zfill(9) if s.isdecimal() else s for s in n.split("/")])


def _likelihood(old: Named) -> dict[str, Any]:
    if "warp" not in old:
        return old | {"contamination": 0, "most_variance": 4} if "centre" in old else old
    highest = min(old["centre"].item() + 12 * old["unit"].item(), 80)
    return old | {"contamination": 0, "skips_zeros": 0, "least": old["floor"], "highest": highest}


def _effects(params: Named, frame: Named) -> list[tuple[str, int, Any, Any]]:
    """Each one's name and size, its parameters and its fixed arrays."""
    inputs, time = np.arange(len(frame["mean"])), frame["time"]
    near, both = {"columns": frame["near"]}, {"columns": np.r_[time, frame["near"]]}
    loadings, in_time = np.r_[params["loadings"], params["own_loadings"]], {"columns": time}

    def cosine(columns: str, knots: str, size: int) -> tuple[str, int, Any, Any]:
        arrays = {"columns": frame[columns], "knots": frame[knots]}
        return "cosine", size, {}, arrays | {"orders": np.arange(1, size + 1)}

    def kernel(variance: str, **scales: np.ndarray) -> dict[str, Any]:
        return {"log_variance": params[variance].sum(), **scales}

    radial = {"log_length_scales": -params["relevance"]}, near | {"centres": frame["centres"]}
    with_columns = [
        ("linear", 0, {}, {"columns": inputs}),
        cosine("time", "time_knots", 24),
        cosine("curved", "knots", 8),
        ("radial", len(frame["centres"]), *radial),
        ("random_slopes", 0, {"log_variances": params["trends"][1:]}, in_time),
        ("random_slopes", 0, {"log_variances": params["own_slopes"]}, {"columns": inputs}),
        ("smooth", 0, kernel("own_smooth", log_length_scales=-params["own_relevance"]), near),
        ("smooth", 0, kernel("drift", log_length_scales=-params["drift_pace"][None]), in_time),
        ("rough", 0, kernel("wander", log_length_scale=-params["wander_pace"]), in_time),
    ]
    noise = {"log_variance": params["noise"], "slopes": params["swelling"]}
    return [
        ("intercept", 0, {}, {}),
        ("correlated", 0, {"intercept": loadings[0], "slopes": loadings[1:]}, both),
        ("gain", 0, {"logit": params["gain"]}, {}),
        ("random_intercept", 0, {"log_variance": params["trends"][0]}, {}),
        *(effect for effect in with_columns if len(effect[3]["columns"])),
        ("noise", 0, noise, both | {"floor": 1e-7}),
    ]


def _stack(old: Named) -> dict[str, Any]:
    """Format 2 multiplied each term by a constant, which now goes into its coefficient."""
    if "sharpening" in old:
        powers = old["weights"]
        return {"powers": powers, "sharpening": old["sharpening"], "without_context": 0 * powers}
    weights, width = old["mean/members"].astype(float), old["width/slopes"].astype(float)
    new = {
        "weights/member": 3 * weights[: len(weights) // 2],
        "weights/member_by_size": 0.3 * weights[len(weights) // 2 : -1],
        "weights/relative_std": 0.5 * weights[-1] - 0.5,
        "width/average_member": 1.0,
        "width/intercept": width[0],
        "width/no_context": 0.3 * width[1],
        "width/size": 0.1 * width[2],
        "width/log_std": 0.15 * width[3],
        "width/disagreement": 0.5 * width[4] + 0.5,
        "width/volatility": 0.2 * width[5],
        "width/member": 0.3 * width[6:],
        "reference/log_std": old["width/typical"],
        "reference/centre": old.get("mean/centre", 0.0),
        "reference/unit": old.get("mean/unit", 1.0),
        "reference/low": 0.0,
        "reference/step": 0.0,
        "reference/high": 1e37,
        "reference/reach": 4.0,
        "reference/largest_log_ratio": 2.0,
        "reference/small_sample": 0.0,
    }
    if (last := old.get("mean/last_value")) is not None:
        names = "gap", "distance", "volatility", "rise", "level", "size"
        found = dict(zip(names, old["mean/freedom"] * last[1:], strict=True))
        new |= _within("last_value/", {"intercept": 2 * last[0] - 3, **found})
    return new | _within("form/", _under("form/", old))


def _adapted(old: Named, trained: Named) -> Named:
    """One member's posterior. It kept no inputs, but its random slopes are multiples of them."""
    own, stds = old["prior/own/effects"], np.exp(trained["params/own_slopes"] / 2)
    features, zero = np.concatenate([old["prior/doubt"], own], axis=-1), 0 * old["slack"]
    return {
        "solution/outliers": 0 * old["whitened"],
        "solution/scale": 1 + zero,
        "solution/zero": zero,
        "baseline/direction": 0 * features[:, 0],
        "baseline/cut": zero,
        "baseline/shift": zero,
        "context/inputs/x": own[..., -len(stds) :] / stds,
        "context/inputs/mean": old["prior/mean"],
        "context/features": features,
        "context/noise": old["prior/own/noise"],
        **_within("solution/", {k: a for k, a in old.items() if not k.startswith("prior/")}),
    }


def _under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def _within(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {prefix + _RENAMED.get(name, name): array for name, array in arrays.items()}
