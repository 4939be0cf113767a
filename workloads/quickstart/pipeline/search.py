from pipeline.corpus import DOCUMENTS  # a list of {"id": str, "name": str, "code": str}


def words(text):
    return set(text.lower().split())


INDEX = {doc["id"]: words(doc["code"]) for doc in DOCUMENTS}


def answer(item):
    """Return the ids of the 10 documents that best match the query."""
    query = words(item["query"])
    scores = {doc_id: len(query & doc_words) for doc_id, doc_words in INDEX.items()}
    return sorted(scores, key=scores.get, reverse=True)[:10]
