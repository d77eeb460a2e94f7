#include "tuner/base/words.h"

#include <ctype.h>
#include <string.h>

#include "bq_base.h"

static const char *skip_punctuation(const char *text)
{
    return text + strspn(text, "_- ");
}

bool bq_same_word(const char *a, const char *b)
{
    for (;; a++, b++) {
        a = skip_punctuation(a);
        b = skip_punctuation(b);
        if (!*a || tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return !*a && !*b;
    }
}

bool bq_word_means(const char *text, const char *name)
{
    static const struct {
        const char *synonym, *name;
    } synonyms[] = {
        { "bfloat16", "bf16" },
        { "torch.bfloat16", "bf16" },
        { "float16", "f16" },
        { "fp16", "f16" },
        { "half", "f16" },
        { "torch.float16", "f16" },
        { "float32", "f32" },
        { "fp32", "f32" },
        { "torch.float32", "f32" },
        { "fp8_blockwise", "fp8_block" },
        { "fp8_per_channel", "fp8_channel" },
        { "fp8_per_tensor", "fp8_tensor" },
        { "dequantize", "dequant" },
        { "swish", "silu" },
        { "gelu_new", "gelu_tanh" },
        { "gelu_pytorch_tanh", "gelu_tanh" },
        { "yes", "true" },
        { "on", "true" },
        { "no", "false" },
        { "off", "false" },
    };
    for (size_t i = 0; i < BQ_COUNT(synonyms); i++)
        if (strcmp(name, synonyms[i].name) == 0 && bq_same_word(text, synonyms[i].synonym))
            return true;
    return bq_same_word(text, name);
}
