"""distilgpt2 in transformers and in CTranslate2, in float32."""

import ctranslate2
import torch
import transformers

NAME = "distilbert/distilgpt2"


class Peers:
    def __init__(self, folder, threads):
        self.model = transformers.GPT2LMHeadModel.from_pretrained(NAME).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        ctranslate2.converters.TransformersConverter(NAME).convert(str(folder))
        self.generator = ctranslate2.Generator(
            str(folder), compute_type="float32", intra_threads=threads
        )

    def generate(self, prompt, count, temperature=0.0, top_p=1.0):
        def with_transformers():
            options = {"temperature": temperature, "top_k": 0, "top_p": top_p}
            ids = self.model.generate(
                **self.tokenizer(prompt, return_tensors="pt"),
                min_new_tokens=count,
                max_new_tokens=count,
                pad_token_id=0,
                **({"do_sample": True} | options if temperature else {}),
            )
            return self.tokenizer.decode(ids[0])

        def with_ctranslate():
            options = {"sampling_temperature": temperature, "sampling_topp": top_p}
            (result,) = self.generator.generate_batch(
                [self.tokenizer.tokenize(prompt)],
                min_length=count,
                max_length=count,
                include_prompt_in_result=False,
                **({"sampling_topk": 0} | options if temperature else {}),
            )
            return self.tokenizer.decode(result.sequences_ids[0])

        return {"transformers": with_transformers, "CTranslate2": with_ctranslate}

    def train(self, windows):
        ids = torch.from_numpy(windows)
        optimizer = torch.optim.AdamW(self.model.parameters(), 0.0, fused=True)

        def step():
            optimizer.zero_grad()
            logits = self.model(ids[:, :-1], use_cache=False).logits.flatten(0, 1)
            torch.nn.functional.cross_entropy(logits, ids[:, 1:].flatten()).backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
            optimizer.step()

        return {"transformers": step}
