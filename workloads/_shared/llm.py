"""One call to the workflow's model, through its vendor's SDK.

Upslope names the first of `models.workflow` in the two variables below. Set them yourself to run without Upslope.
"""

import base64
import os
from functools import cache

# Hosted models think before they answer, and their limit on output covers both.
THINKING_TOKENS = 2000
HOSTED = ("openai", "azure", "bedrock", "google", "openrouter")


def ask(prompt, *, system="", images=(), max_tokens=500):
    """Returns the reply's text. `images` are the bytes of JPEG files, and are shown in order before the prompt."""
    model, provider = os.environ["UPSLOPE_WORKFLOW_MODEL"], os.environ["UPSLOPE_WORKFLOW_PROVIDER"]
    encoded = [base64.b64encode(image).decode() for image in images]
    if provider == "anthropic":
        return ask_anthropic(model, system, prompt, encoded, max_tokens + THINKING_TOKENS)
    return ask_openai(model, system, prompt, encoded, max_tokens + (THINKING_TOKENS if provider in HOSTED else 0))


def ask_anthropic(model, system, prompt, images, max_tokens):
    parts = [{"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": i}} for i in images]
    reply = anthropic_client().messages.create(
        model=model,
        max_tokens=max_tokens,
        messages=[{"role": "user", "content": [*parts, {"type": "text", "text": prompt}]}],
        **({"system": system} if system else {}),
    )
    return "".join(block.text for block in reply.content if block.type == "text")


def ask_openai(model, system, prompt, images, max_tokens):
    """vLLM and the local model speak this format too."""
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{image}"}} for image in images]
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": [*parts, {"type": "text", "text": prompt}] if parts else prompt})
    reply = openai_client().chat.completions.create(model=model, messages=messages, max_completion_tokens=max_tokens)
    return reply.choices[0].message.content or ""


@cache
def anthropic_client():
    import anthropic  # Each SDK takes a second or two to import, so only the one in use is.

    return anthropic.Anthropic(timeout=3600)  # The gateway may queue a call, and has time limits of its own.


@cache
def openai_client():
    import openai

    return openai.OpenAI(timeout=3600)
