"""The same streamed loads on Outrider and on vLLM, through the OpenAI API."""
