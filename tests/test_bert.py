import functools
import json
import shutil

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import safetensors.numpy
import tokenizers
from scipy.special import softmax
from scipy.stats import norm, zscore

import pacjax
from pacjax import Data, base
from pacjax.data import summarize
from pacjax.networks import Bert
from tests.berts import HEADS, LAYERS, WORDS, write_bert
from tests.support import KEY, assert_trees_equal

TEXTS = ["a good film", ("the bad books", "good"), "bad", "the good book", "", "a bad film"]
LABELS = np.array([1, 0, 0, 1, 1, 0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bert")


@pytest.fixture(scope="module", autouse=True)
def weights(folder):
    return write_bert(folder)


def states_in_numpy(weights, words, types):
    """One text's states after each layer, head by head and with no padding."""

    def affine(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalized(name, x):
        scale, bias = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return zscore(x, axis=1) * scale + bias

    rows = {"word": list(map(WORDS.index, words)), "token_type": types}
    rows["position"] = np.arange(len(words))
    x = sum(weights[f"embeddings.{table}_embeddings.weight"][i] for table, i in rows.items())
    states = [normalized("embeddings", x)]
    for layer in (f"encoder.layer.{i}" for i in range(LAYERS)):
        x = states[-1]
        roles = (affine(f"{layer}.attention.self.{r}", x) for r in ("query", "key", "value"))
        heads = zip(*(np.hsplit(role, HEADS) for role in roles), strict=True)
        mixed = np.hstack([softmax(q @ k.T / q.shape[1] ** 0.5, axis=1) @ v for q, k, v in heads])
        attention = f"{layer}.attention.output"
        x = normalized(attention, x + affine(f"{attention}.dense", mixed))
        inner = affine(f"{layer}.intermediate.dense", x)
        x = x + affine(f"{layer}.output.dense", inner * norm.cdf(inner))
        states.append(normalized(f"{layer}.output", x))
    return np.array(states)


def test_minilm_gives_its_published_cosines():
    bert = Bert.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    recorded = pacjax.maml(base.point(bert)).config["arguments"]["base"]["arguments"]["network"]
    assert len(bytes.fromhex(recorded["arguments"]["revision"])) == 20
    texts = "The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."
    features = bert.encode(texts)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    cosines = (features @ features.T)[np.triu_indices(3, 1)]
    np.testing.assert_allclose(cosines, [0.6660, 0.1046, 0.1411], atol=6e-5)


@pytest.mark.parametrize(
    ("frozen", "pooling", "tokens"),
    [(3, "last_text", slice(6, 8)), (2, "cls", slice(1)), (0, "mean", slice(8))],
)
def test_a_pair_has_the_features_of_a_plain_implementation(
    folder, weights, frozen, pooling, tokens
):
    bert = Bert.from_pretrained(folder, frozen_layers=frozen, pooling=pooling, pooled_layers=(2, 3))
    x = bert.encode(TEXTS, length=12)
    params = jax.jit(bert.clone(outputs=2).init)(KEY, x)["params"]
    words = ["[CLS]", "the", "bad", "book", "##s", "[SEP]", "good", "[SEP]"]
    wanted = states_in_numpy(weights, words, [0] * 6 + [1] * 2)[2:, tokens].mean(axis=(0, 1))
    np.testing.assert_allclose(jax.jit(bert.body)(params, x)[1], wanted, atol=1e-5)


@pytest.mark.parametrize("cause", ["tokenizer", "type_vocab_size"])
def test_a_model_with_one_segment_gives_it_to_both_texts_of_a_pair(
    folder, weights, tmp_path, cause
):
    """The multilingual MiniLM has such a tokenizer."""
    copy = shutil.copytree(folder, tmp_path / "copy")
    if cause == "tokenizer":
        tokenizer = tokenizers.Tokenizer.from_file(str(copy / "tokenizer.json"))
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:0 [SEP]", [("[CLS]", 2), ("[SEP]", 3)]
        )
        tokenizer.save(str(copy / "tokenizer.json"))
    else:
        config = json.loads((copy / "config.json").read_text())
        (copy / "config.json").write_text(json.dumps(config | {"type_vocab_size": 1}))
        arrays = safetensors.numpy.load_file(copy / "model.safetensors")
        name = "bert.embeddings.token_type_embeddings.weight"
        safetensors.numpy.save_file(arrays | {name: arrays[name][:1]}, copy / "model.safetensors")
    bert = Bert.from_pretrained(copy, frozen_layers=0, pooling="last_text")
    x = bert.encode(TEXTS, length=12)
    params = jax.jit(bert.clone(outputs=2).init)(KEY, x)["params"]
    words = ["[CLS]", "the", "bad", "book", "##s", "[SEP]", "good", "[SEP]"]
    wanted = states_in_numpy(weights, words, [0] * 8)[3, 6:].mean(axis=0)
    np.testing.assert_allclose(jax.jit(bert.body)(params, x)[1], wanted, atol=1e-5)


def test_a_row_depends_on_no_other_text_and_long_ones_are_cut(folder):
    bert = Bert.from_pretrained(folder)
    texts = [" ".join(["good"] * (i % 11) + ["film"]) for i in range(150)] + ["good " * 500]
    features = bert.encode(texts, length=12)
    np.testing.assert_allclose(features[:139], features[11:150], atol=1e-5)
    np.testing.assert_allclose(features[150], features[10], atol=1e-5)
    assert len(np.unique(features[:11].round(3), axis=0)) == 11


def moved(tree):
    """The layers that have a leaf other than zero."""
    layers = tree["body"] | {"head": tree["head"]} if "body" in tree else tree
    return {name for name, layer in layers.items() if any(map(np.any, jax.tree.leaves(layer)))}


@pytest.mark.parametrize(
    ("frozen", "head", "trained"),
    [
        (1, base.class_means(2), {"layer_1", "layer_2", "head"}),
        (0, base.cross_entropy(), {"embeddings", "layer_0", "layer_1", "layer_2", "head"}),
    ],
)
def test_gradients_reach_just_the_chosen_layers(folder, frozen, head, trained):
    bert = Bert.from_pretrained(folder, frozen_layers=frozen)
    point = base.point(bert, head, adapted=bert.above(2))
    learner = pacjax.maml(point, inner_steps=2, first_order=True)
    data = Data(bert.encode(TEXTS, length=12), LABELS)
    shared = jax.jit(learner.init)(KEY, summarize(pacjax.stack_tasks([data])))[0]
    assert shared.frozen["scaling"].x_mean is None

    @jax.jit
    def gradient_and_steps(params):
        def loss(params):
            task = pacjax.Task(data, data)
            return learner.task_terms(KEY, shared._replace(params=params), None, task)["query_loss"]

        posterior = learner.adapt(KEY, shared, data)
        steps = optax.tree.sub(posterior.adapted, point.start(posterior.params))
        return jax.grad(loss)(params)["weights"], steps

    gradient, steps = gradient_and_steps(jax.tree.map(lambda leaf: leaf[0], shared.params))
    assert moved(steps) == {"layer_2", "head"}
    assert moved(gradient) == trained
    assert not {"embeddings", "layer_0"} - trained & set(gradient.get("body", gradient))


def test_a_saved_learner_loads_without_the_pretrained_files(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    bert = Bert.from_pretrained(copy, frozen_layers=2)
    learner = pacjax.maml(base.point(bert, base.class_means(2)), inner_steps=0)
    tasks = pacjax.stack_tasks([(bert.encode(TEXTS, length=12), LABELS)])
    state, _ = pacjax.fit(KEY, learner, tasks, optax.sgd(0.1), 0)
    pacjax.save(tmp_path / "model", learner, state)
    shutil.rmtree(copy)
    loaded, shared = pacjax.load(tmp_path / "model")
    assert loaded.config == learner.config
    assert_trees_equal(shared.params, state.shared.params)


def test_a_file_may_lack_the_checksum_but_may_not_contradict_it(folder, tmp_path):
    """Those of the first release have none."""
    bert = Bert.from_pretrained(folder)
    tasks = pacjax.stack_tasks([(bert.encode(TEXTS, length=12), LABELS)])
    learner, other = (
        pacjax.maml(base.point(network, base.class_means(2)), inner_steps=0)
        for network in (bert, bert.clone(checksum="0"))
    )
    state, _ = pacjax.fit(KEY, learner, tasks, optax.sgd(0.1), 0)
    pacjax.save(tmp_path / "model", learner, state)
    with pytest.raises(ValueError, match="checksum is '0', but the file was saved with"):
        pacjax.load(tmp_path / "model", other)
    config = json.loads(json.dumps(learner.config))
    for name in ("revision", "checksum", "second_segment"):
        del config["arguments"]["base"]["arguments"]["network"]["arguments"][name]
    pacjax.save(tmp_path / "older", learner._replace(config=config), state)
    for given in (None, learner):
        assert_trees_equal(pacjax.load(tmp_path / "older", given)[1].params, state.shared.params)


def test_a_table_gives_its_rows_and_not_its_header(folder):
    encode = functools.partial(Bert.from_pretrained(folder, frozen_layers=0).encode, length=8)
    table = pd.DataFrame({"a": ["good", "bad", "the film"], "the": "book"}, index=[7, 0, 3])
    alone = encode(["good", "bad", "the film"])
    for texts in (table["a"], table[["a"]], iter(table["a"]), ["good\ud83d", "bad", "the film"]):
        np.testing.assert_array_equal(encode(texts), alone)
    np.testing.assert_array_equal(encode(table), encode([(text, "book") for text in table["a"]]))
    for texts in ({"good", "bad"}, {"text": ["good"]}, None):
        with pytest.raises(TypeError, match="a list or a column"):
            encode(texts)


def test_bad_texts_and_settings_are_named(folder):
    bert = Bert.from_pretrained(folder)
    with pytest.raises(ValueError, match="Text 1 is nan"):
        bert.encode(["good", float("nan")], length=8)
    with pytest.raises(TypeError, match="one string"):
        bert.encode("good", length=8)
    with pytest.raises(ValueError, match="reads 64 at most"):
        bert.encode(["good"], length=65)
    with pytest.raises(ValueError, match="the limit is 8"):
        Bert.from_pretrained(folder, frozen_layers=1).encode(["good"] * 4_000_000, length=64)
    with pytest.raises(ValueError, match="lower frozen_layers"):
        bert.above(2)
    with pytest.raises(ValueError, match="from 0 to 3"):
        Bert.from_pretrained(folder, frozen_layers=4)
    with pytest.raises(ValueError, match="they must be from 2 to 3"):
        Bert.from_pretrained(folder, frozen_layers=2, pooled_layers=(1, 3))
    with pytest.raises(ValueError, match="this network's encode"):
        bert.body({}, np.zeros((1, 12, 2)))


def test_bad_files_are_named(folder, tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        Bert.from_pretrained(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"no config\.json"):
        Bert.from_pretrained(tmp_path)
    copy = shutil.copytree(folder, tmp_path / "copy")
    config = json.loads((copy / "config.json").read_text())
    for change, message in [
        ({"model_type": "roberta"}, "model_type='roberta'"),
        ({"is_decoder": True}, "is_decoder=True"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ({"vocab_size": 12}, "of shape"),
        ({"num_hidden_layers": 4}, r"has no encoder\.layer\.3"),
    ]:
        (copy / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(ValueError, match=message):
            Bert.from_pretrained(copy)
    (copy / "config.json").write_text(json.dumps(config))
    for name in ("model.safetensors", "tokenizer.json"):
        (copy / name).write_bytes((folder / name).read_bytes()[:-50])
        with pytest.raises(ValueError, match=f"{name} is not whole"):
            Bert.from_pretrained(copy).encode(["good"], length=8)
