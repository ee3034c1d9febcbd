"""Which of vLLM's API tests do not apply to Outrider, and which fail on purpose.

An exclusion is about what a test needs, never about its result. A test of a request field or a flag
that Outrider lacks applies, and counts as failed. Patterns are those of fnmatch, and may match
anywhere in a test's id; $ stands for its end. A file that is named whole is not imported.
"""

EXCLUSIONS = {
    "need LoRA, or input other than text": [
        "[[]zephyr-lora]",
        "test_check_models",
        "test_extra_content_fields.py",
        "test_chat_completion_with_prompt_embeds.py",
        "test_completion_with_prompt_embeds.py",
        "test_openai_schema.py",  # an image model, and the server's own OpenAPI document
    ],
    "need stored responses, or tools that the server runs": [
        "test_stateful.py",
        "test_parsable_context.py",
        "test_mcp_tools.py",
    ],
    "need a route that is neither OpenAI's nor Anthropic's": [
        "test_invocations",
        "test_batch_reasoning_tokens_in_usage",
        "test_batched_chat_completions.py",
        "test_decisions_e2e.py",
    ],
    "need KV transfer, watermarks or a tensorized checkpoint": [
        "test_kv_transfer_",
        "[[]watermarked-",
        "test_tensorizer_entrypoint.py",
    ],
    "need one particular model, or its tokenizer": [
        "test_harmony.py",
        "test_serving_chat.py",  # gpt-oss, in those that have a server
        "test_response_template_parser.py",
        "test_lmeval.py",
        "_qwen35_fp8_mtp_",
        "test_single_chat_session",
        "test_truncated_echo_excludes_only_added_special_tokens",
        "_on_string_collision",
    ],
    "need a model that thinks": [
        "test_include_reasoning_true_",
        "test_reasoning_tokens_in_usage",
        "test_default_includes_reasoning",
        "test_function_tool_use[[]plain-True-",
        "responses/test_function_call.py::test_function_tool_use",
        "test_thinking_token_budget_limits_reasoning",
        "test_thinking_token_budget_responses_api",
        "test_reasoning_item",
        "_reasoning_tokens_e2e",
    ],
    "need a model that chooses to call a certain tool": [
        "test_function_tool_use[[]plain-*-auto-",
        "_forced_tool_choice[[]auto-",
        "test_function_calling_with_streaming_expected_arguments",
        "test_namespace_tool_separator.py",
        "test_client_tool_search_round_trip",
        "test_chat_completion_with_tool_use",
        "test_anthropic_tool_call$",
    ],
    "need a model that gives a certain answer": [
        "test_simple_input",
        "test_basic.py::test_instructions",
        "test_basic.py::test_chat$",
        "responses/test_structured_output.py",
        "test_min_tokens_delays_stop_sequence",
        "test_complex_message_content",
        "test_more_than_one_prompt_logprobs_chat",  # that it predicts the prompt's fourth token
        "test_response_format_json_object",
        "test_response_format_json_schema",
        # These ask again, and want another answer.
        "test_structured_outputs_choice_chat$",
        "test_structured_outputs_json_chat",
        "test_structured_outputs_regex_chat",
        "with_function_calling.py::test_named_tool_use",
    ],
}

# docs/vllm.md lists the deliberate ones for users.
DIFFERENCES = {
    "stream_options without stream is accepted": ["_completion_stream_options[[]"],
    "not a difference: SmolLM2-135M ends the reply at once, or calls a tool twice": [
        "test_completion_streaming",
        "test_comparison_with_prompt_logprobs_and_logprobs",
        "test_client_tool_search_streaming",
    ],
    "no beam search": ["test_batch_completions"],
    "at most 20 alternatives in logprobs": [
        "echo.py::test_prompt_logprobs",
        "echo.py::test_top_logprobs",
    ],
    "no thinking_token_budget": ["test_thinking_token_budget_mixed_requests"],
    "Messages does not think unless it is asked to": ["test_count_tokens_over_max_model_len"],
    "a seed may be any 64-bit number, and errors have their own words": [
        "test_long_seed",
        "test_empty_prompt",
    ],
}
