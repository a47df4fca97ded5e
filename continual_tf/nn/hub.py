"""Published weights, from Hugging Face."""

from pathlib import Path

from continual_tf.errors import UserError


def published_file(repository: str, name: str, advice: str) -> Path:
    """Downloaded on first use, and found without a network afterwards. `advice` tells how to do without one."""
    import huggingface_hub as hub

    try:
        return Path(hub.try_to_load_from_cache(repository, name) or hub.hf_hub_download(repository, name))
    except Exception as error:  # The HTTP library's own errors come through.
        raise UserError(
            f"https://huggingface.co/{repository} could not be downloaded ({type(error).__name__}). {advice}"
        ) from None
