"""The vLLM plug-in behind `--quantization bqtune`.

vLLM calls `register` in each of its processes, whoever uses it and for whatever model. So this
package is apart from `bqtune`, and nothing loads libbq until that option is given.
"""

import logging

# Only loggers under this name have vLLM's handlers.
logger = logging.getLogger("vllm.bqtune")


def register() -> None:
    try:
        from . import choice  # noqa: F401
    except Exception as error:  # vLLM promises no interface, and would not start
        logger.warning("--quantization bqtune does not work with this release of vLLM: %r", error)
