import io
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmc_jax.data_pipelines import json_stream

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def read_arrays(data, chunk_bytes):
    keys, arrays = set(), {}
    with mock.patch.object(json_stream, "CHUNK_BYTES", chunk_bytes):
        for key, element, _ in json_stream.JsonStream(io.BytesIO(data)).read_array_elements(keys):
            arrays.setdefault(key, []).append(element)
    return {key: arrays.get(key, []) for key in keys}


@settings(max_examples=200)
@given(
    st.dictionaries(st.text(max_size=3), values | st.lists(values, max_size=4), max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([None, 2]),
    st.integers(4, 40),
)
def test_elements_equal_those_of_the_whole_document(content, encoding, indent, chunk_bytes):
    text = json.dumps(content, indent=indent, ensure_ascii=False).replace("\n", "\r\n")
    actual = read_arrays(text.encode(encoding), chunk_bytes)
    expected = {key: value for key, value in content.items() if isinstance(value, list)}
    assert json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True)


def test_every_truncation_and_trailing_text_is_an_error():
    data = b'{"info": {"a": 1}, "videos": [{"id": 1.5e3}, 12], "annotations": []}'
    for invalid in (*(data[:length] for length in range(len(data))), data + b"{}"):
        with pytest.raises(json.JSONDecodeError):
            read_arrays(invalid, 8)
