"""Calls models as users' workflows do, with each real client and nothing but the environment to set it up.

Run as a program with the names of some of these functions. It prints what each returned, or the error that it raised.
"""

import json
import os
import sys

GPT, DEPLOYMENT, CLAUDE = "gpt-6.1-terra", "gpt-4o", "claude-sonnet-5-6"
BEDROCK, TITAN = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "amazon.titan-embed-text-v2:0"
GEMINI, GEMINI_EMBEDDING = "gemini-3.5-flash-lite", "gemini-embedding-001"
ROUTED, LLAMA, QWEN = "anthropic/claude-sonnet-5.6", "llama3.2:3b", "qwen"
QUESTION = "What is a graph?"
MESSAGES = [{"role": "user", "content": QUESTION}]


def _chat(client, model):
    stream = client.chat.completions.create(model=model, messages=MESSAGES, stream=True)
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
    return [streamed, client.chat.completions.create(model=model, messages=MESSAGES).choices[0].message.content]


def _messages(client, model):
    with client.messages.stream(model=model, messages=MESSAGES, max_tokens=100) as stream:
        streamed = stream.get_final_text()
    return [streamed, client.messages.create(model=model, messages=MESSAGES, max_tokens=100).content[0].text]


def sdk_openai():
    import openai

    client = openai.OpenAI()
    assert client.models.retrieve(GPT).id == GPT
    assert client.responses.input_tokens.count(model=GPT, input=QUESTION).input_tokens == 8
    return [*_chat(client, GPT), *_chat(client, GEMINI), client.responses.create(model=GPT, input=QUESTION).output_text]


def sdk_azure():
    import openai

    client = openai.AzureOpenAI()
    answered = client.responses.create(model=DEPLOYMENT, input=QUESTION).output_text
    fixed = openai.AzureOpenAI(azure_deployment=DEPLOYMENT, api_version="2024-02-01")
    v1 = openai.OpenAI(base_url=f"{os.environ['AZURE_OPENAI_ENDPOINT']}/openai/v1/")
    return [answered, *_chat(client, DEPLOYMENT), *_chat(fixed, "ignored"), *_chat(v1, DEPLOYMENT)]


def sdk_openrouter():
    import openai

    return _chat(
        openai.OpenAI(base_url=os.environ["OPENROUTER_BASE_URL"], api_key=os.environ["OPENROUTER_API_KEY"]), ROUTED
    )


def sdk_anthropic():
    import anthropic

    assert anthropic.Anthropic().models.retrieve(CLAUDE).id == CLAUDE
    return [*_messages(anthropic.Anthropic(), CLAUDE), *_messages(anthropic.AnthropicBedrock(), BEDROCK)]


def sdk_boto3():
    import boto3

    client = boto3.client("bedrock-runtime")
    asked = {"modelId": BEDROCK, "messages": [{"role": "user", "content": [{"text": QUESTION}]}]}
    whole = client.converse(**asked)["output"]["message"]["content"][0]["text"]
    events = [event.get("contentBlockDelta") for event in client.converse_stream(**asked)["stream"]]
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 100, "messages": MESSAGES})
    invoked = json.load(client.invoke_model(modelId=BEDROCK, body=body)["body"])["content"][0]["text"]
    vector = json.load(client.invoke_model(modelId=TITAN, body=json.dumps({"inputText": QUESTION}))["body"])
    assert len(vector["embedding"]) == 8
    try:
        client.converse(**asked | {"modelId": "other"})
    except client.exceptions.ValidationException as error:
        refusal = str(error)
    assert '- "bedrock:other"' in refusal
    return [whole, "".join(event["delta"]["text"] for event in events if event), invoked]


def sdk_google():
    from google import genai

    with genai.Client() as client:
        models, asked = client.models, {"model": GEMINI, "contents": QUESTION}
        assert models.count_tokens(**asked).total_tokens == 8
        assert len(models.embed_content(model=GEMINI_EMBEDDING, contents=["a", "b"]).embeddings) == 2
        streamed = "".join(chunk.text or "" for chunk in models.generate_content_stream(**asked))
        return [streamed, models.generate_content(**asked, config={"system_instruction": "Be brief."}).text]


def framework_ollama():
    import ollama

    assert len(ollama.embed(LLAMA, ["a", "b"]).embeddings) == 2
    assert LLAMA in [each.model for each in ollama.list().models]
    streamed = "".join(part.message.content for part in ollama.chat(LLAMA, MESSAGES, stream=True))
    return [streamed, ollama.generate(LLAMA, QUESTION, options={"num_predict": -1}).response]


def framework_litellm():
    import litellm

    texts = []
    names = [f"openai/{GPT}", f"anthropic/{CLAUDE}", f"azure/{DEPLOYMENT}", f"bedrock/{BEDROCK}", f"gemini/{GEMINI}"]
    for name in (*names, f"openrouter/{ROUTED}", f"ollama/{LLAMA}", f"ollama_chat/{LLAMA}", f"hosted_vllm/{QWEN}"):
        texts.append(litellm.completion(name, MESSAGES).choices[0].message.content)
        stream = litellm.completion(name, MESSAGES, stream=True)
        texts.append("".join(chunk.choices[0].delta.content or "" for chunk in stream))
    return texts


def framework_langchain():
    from langchain_anthropic import ChatAnthropic
    from langchain_aws import ChatBedrock, ChatBedrockConverse
    from langchain_google_genai import ChatGoogleGenerativeAI
    from langchain_ollama import ChatOllama
    from langchain_openai import AzureChatOpenAI, ChatOpenAI

    models = [ChatOpenAI(model=GPT), AzureChatOpenAI(azure_deployment=DEPLOYMENT), ChatAnthropic(model=CLAUDE)]
    models += [ChatBedrockConverse(model=BEDROCK), ChatBedrock(model=BEDROCK)]
    models += [ChatGoogleGenerativeAI(model=GEMINI), ChatOllama(model=LLAMA)]
    whole = [model.invoke(QUESTION).text for model in models]
    return whole + ["".join(chunk.text for chunk in model.stream(QUESTION)) for model in models]


def framework_llama_index():
    from llama_index.llms.openai import OpenAI

    model = OpenAI(model=DEPLOYMENT)
    return [model.complete(QUESTION).text, "".join(part.delta for part in model.stream_complete(QUESTION))]


def _outcome(name):
    try:
        return globals()[name]()
    except Exception as error:  # noqa: BLE001
        return repr(error)


if __name__ == "__main__":
    print(json.dumps({name: _outcome(name) for name in sys.argv[1:]}))
