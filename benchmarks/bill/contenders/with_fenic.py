"""fenic's own classifier. It has no setting for a tier, a batch, a pack or the provider's cache."""

import os

import fenic as fc
from job import MEANINGS, ONE_LINE, UNLIMITED, prompt, read, write

# It refuses a model that it does not know. The provider bills this one at the same prices.
model = fc.OpenAILanguageModel(
    model_name="gpt-5.6-luna", rpm=UNLIMITED, tpm=UNLIMITED, base_url=os.environ["OPENAI_BASE_URL"]
)
semantic = fc.SemanticConfig(language_models={"model": model})
session = fc.Session.get_or_create(fc.SessionConfig(app_name="intents", semantic=semantic))

# It writes the rubric's lines from these, under a first line of its own.
classes = [fc.ClassDefinition(label=label, description=text) for label, text in MEANINGS.items()]
label = fc.semantic.classify("text", list(MEANINGS) if prompt() == ONE_LINE else classes)
write(session.create_dataframe(read()).select("id", label.alias("label")).to_pylist())
session.stop()
