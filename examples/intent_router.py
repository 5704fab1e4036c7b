"""An intent router that rejects, gains two intents, learns from its mistakes and explains itself.

    pip install libmr torch transformers
    python examples/intent_router.py

The first run downloads all-MiniLM-L6-v2 (about 90 MB).
"""

import torch
from transformers import AutoModel, AutoTokenizer

import libmr

INTENTS = {
    "balance": """How much money do I have? | What's my balance? | Show me my account total
        | Am I overdrawn? | How much is left in checking? | Tell me what's in my savings
        | Do I have enough funds for rent? | Check my available credit""",
    "transfer": """Send $50 to Maria | Move money into my savings | I want to wire funds abroad
        | Pay my brother back | Transfer 200 from checking | Make a payment to my landlord
        | How do I send cash to a friend? | Set up a standing order""",
    "lost card": """I lost my card | My wallet was stolen | Freeze my debit card
        | I can't find my Visa | Someone took my credit card | The ATM swallowed my card
        | Block my card right now | I need a replacement card""",
}
LATER = {
    "opening hours": """When do you open? | Is the branch open on Sunday? | What time do you close?
        | Are you open on holidays? | What are your hours? | Can I come in after six?
        | How late is the downtown office open? | Is the bank open today?""",
    "loan": """I'd like to borrow some money | What are your mortgage rates? | Apply for a car loan
        | Can I get a student loan? | Refinance my house | How much could you lend me?
        | What's the interest on a personal loan? | I need financing for my business""",
}
QUESTIONS = [
    "How much is in my account?",
    "My card has gone missing",
    "Do you open on Saturdays?",
    "Can I get a mortgage?",
    "Will it rain tomorrow?",
]
MISTAKES = ["Is it sunny today?", "What's the weather this weekend?", "Will it snow on Sunday?"]

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, encoder = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME)


@torch.inference_mode()
def embed(sentences):
    tokens = tokenizer(sentences, padding=True, return_tensors="pt")
    words = encoder(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
    return torch.nn.functional.normalize(words.sum(dim=1))


router = libmr.EmbeddingRecognizer(reject=0.1, unknown_label="(rejected)")
taught = []  # explain counts rows in the order in which they were given


def teach(intents):
    pairs = [(s.strip(), name) for name, text in intents.items() for s in text.split("|")]
    sentences, names = map(list, zip(*pairs))
    router.partial_fit(embed(sentences), names)
    taught.extend(sentences)


def show(title):
    print(f"\n{title}")
    for question, intent in zip(QUESTIONS, router.predict(embed(QUESTIONS))):
        print(f"  {question:40}{intent}")


teach(INTENTS)
show("With three intents")
teach(LATER)
show("With two more")
router.learn_unknown(embed(MISTAKES))
show("After three examples of small talk about the weather")

why = router.explain(embed(QUESTIONS[-1:]))
print(f"\nThe evidence that the last is not '{why.best_class[0]}'; known rows seldom pass 1.5")
for name, (value,) in why.evidence.items():
    print(f"  {name:40}{value:5.1f}")
print("Its nearest training sentences, and their distances")
for index, distance in zip(why.neighbors[0], why.distances[0]):
    print(f"  {taught[index]:40}{distance:5.2f}")
