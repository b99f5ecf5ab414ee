#include "gateway/rules/domain_name.h"

#include <string.h>

bool name_is_plain(const char *text)
{
    if (strlen(text) > NAME_PLAIN_MAX)
        return false;
    for (const char *label = text;;) {
        size_t length = 0;
        while (name_takes_unescaped(label[length]))
            length++;
        if (length == 0 || length > NAME_LABEL_MAX)
            return false;
        if (label[length] != '.')
            return label[length] == '\0' && strspn(label, "0123456789-") < length;
        label += length + 1;
    }
}

uint64_t name_hash(const struct hash_key *key, const char *text)
{
    uint64_t words[NAME_TEXT_SIZE / sizeof(uint64_t)];
    const size_t length = strnlen(text, NAME_TEXT_SIZE - 1);
    const size_t last = length / sizeof words[0];
    words[last] = 0;
    memcpy(words, text, length);
    return hash_words(key, words, last + 1);
}
