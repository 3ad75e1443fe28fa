"""Downloading weights from Hugging Face."""

from pathlib import Path

from mmc_jax.errors import InputError
from mmc_jax.files import compute_sha256

WEIGHTS_FILENAME = "model.safetensors"
# epoll counts milliseconds in 32 bits. Above this, the HTTP client fails on a slow connection.
MAX_TIMEOUT_SECONDS = 2_000_000
# Of each repository's weights.
PINNED_SHA256 = {
    "timm/resnet50.tv_in1k": "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    "timm/vgg16.tv_in1k": "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    "facebook/dinov2-small": "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    "facebook/sam2.1-hiera-tiny": (
        "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7"
    ),
}


def download_file(
    repository: str, expected_sha256: str | None = None, filename: str = WEIGHTS_FILENAME
) -> tuple[Path, str]:
    """Returns the local path and its SHA-256. A cached file needs no network request."""
    import huggingface_hub.constants  # Only models with a referenced backbone pay for it.

    settings = huggingface_hub.constants
    settings.HF_HUB_ETAG_TIMEOUT = min(settings.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, filename)
        if not isinstance(cached, str):
            # Without a network this fails at once, whereas a download retries for 23 seconds.
            url = huggingface_hub.hf_hub_url(repository, filename)
            huggingface_hub.get_session().head(url, timeout=settings.HF_HUB_ETAG_TIMEOUT)
            cached = huggingface_hub.hf_hub_download(repository, filename)
        path = Path(cached)
    except Exception as error:  # The client's HTTP, transport and id errors share no base class.
        raise InputError(
            f"Cannot download {filename} of {repository} from Hugging Face "
            f"({type(error).__name__}). Check the name and the network, copy the Hugging Face "
            "cache from another machine, or set model.backbone_weights to a local file."
        ) from error
    sha256 = compute_sha256(path)
    expected_sha256 = expected_sha256 or (
        PINNED_SHA256.get(repository) if filename == WEIGHTS_FILENAME else None
    )
    if expected_sha256 not in (None, sha256):
        raise InputError(
            f"{path} has SHA-256 {sha256}, but the model needs the weights of {repository} with "
            f"SHA-256 {expected_sha256}. Delete the file so that it is downloaded again."
        )
    return path, sha256
