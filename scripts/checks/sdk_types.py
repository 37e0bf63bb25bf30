"""Run by check_sdks.sh. The command's own requests with pictures and PDFs fit the types that the SDKs declare."""

import collections.abc
import copy
import types
import typing
import unittest

import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from mistralai.client.models import ChatCompletionStreamRequest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from support import call, calls, say, submit
from support.documents import SCAN, DocumentCase, gif, jpeg, pdf, png, webp

TYPES = {
    "chat": CompletionCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}


def fits(value, kind):
    """Stricter than pydantic, which passes unknown keys and looks into an Iterable only when it is read."""
    kind = getattr(kind, "__value__", kind)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin in (typing.Annotated, typing_extensions.Required, typing_extensions.NotRequired):
        return fits(value, arguments[0])
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(kind):
        fields = typing_extensions.get_type_hints(kind, include_extras=True)
        required = {
            key for key, each in fields.items() if typing.get_origin(each) is typing_extensions.Required
        }
        has_keys = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_keys and all(fits(each, fields[key]) for key, each in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return isinstance(value, int | float if kind is float else kind)


def media_parts(value):
    if isinstance(value, dict) and {"source", "image_url", "file", "file_data"} & value.keys():
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from media_parts(each)


class Bodies(DocumentCase):
    def bodies(self, profile):
        """Those of media in an input, in tools' results, and ahead of a cache mark."""
        self.put(a_png=png(padding=bytes(9000)), b_jpg=jpeg(9, 9), c_gif=gif(9, 9), d_webp=webp(9, 9))
        self.put(e_pdf=pdf("Total 12", SCAN), rows_csv="text\none\ntwo\n")
        self.provider.requests.clear()
        attach = [f"--attach={name}" for name in ("a.png", "b.jpg", "c.gif", "d.webp", "e.pdf")]
        for form in ("auto", "images"):
            flags = *attach[:: 1 if form == "auto" else 4], f"--modelconf={profile}", f"--pdf={form}"
            self.provider.script(calls(call("read_file", path="a.png"), call("read_file", path="e.pdf")))
            self.provider.script(submit("Seen"), *[say("Seen")] * 3)
            self.ok("task", "--content=Look", "--workdir=.", *flags)
            self.ok("map", "rows.csv", "Compare: {text}", "--fresh", *flags)
        self.assertEqual(len(self.provider.requests), 10)
        return [request.json for request in self.provider.requests]

    def test_openai_and_anthropic(self):
        for profile, kind in TYPES.items():
            for body in self.bodies(profile):
                with self.subTest(profile):
                    self.assertTrue(fits(body, kind), str(body)[:300])
                    for at in range(len(list(media_parts(body)))):
                        list(media_parts(wrong := copy.deepcopy(body)))[at]["stray"] = 1
                        self.assertFalse(fits(wrong, kind), "the check does not reach this part")

    def test_mistral(self):
        self.add_profile("mistral", provider="mistral", model="mistral-large")
        requests = map(ChatCompletionStreamRequest.model_validate, self.bodies("mistral"))
        contents = (message.content for request in requests for message in request.messages)
        kinds = {type(part).__name__ for each in contents if isinstance(each, list) for part in each}
        self.assertEqual(kinds, {"TextChunk", "ImageURLChunk", "DocumentURLChunk"})


if __name__ == "__main__":
    unittest.main()
