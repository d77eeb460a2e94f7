/*
 * Structs that grow. A caller built with older headers has a shorter struct, whose missing members
 * count as zero. One built with newer headers has a longer one: if it sets a member that this
 * library lacks, ignoring that could change the answer, so it is refused.
 */
#include <string.h>

#include "base/base.h"

enum { LARGEST_STRUCT = 4096 };

static bq_status read_size(const char *type, const void *theirs, size_t *size)
{
    if (!theirs)
        return bq_fail(BQ_ERR_INPUT, "the %s is NULL", type);
    memcpy(size, theirs, sizeof *size);
    if (*size < sizeof *size || *size > LARGEST_STRUCT)
        return bq_fail(BQ_ERR_INPUT, "%s.size is %zu; expected sizeof(%s), as BQ_INIT sets it",
                       type, *size, type);
    return BQ_OK;
}

bq_status bq_struct_read(const char *type, const void *theirs, void *ours, size_t our_size)
{
    size_t size = 0;
    memset(ours, 0, our_size);
    BQ_TRY(read_size(type, theirs, &size));
    for (size_t i = our_size; i < size; i++)
        if (((const unsigned char *)theirs)[i])
            return bq_fail(BQ_ERR_UNSUPPORTED,
                           "the %s sets a member, at byte %zu, that libbq %s does not have", type,
                           i, BQ_VERSION);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    memcpy(ours, &our_size, sizeof our_size);
    return BQ_OK;
}

bq_status bq_struct_write(const char *type, const void *ours, size_t our_size, void *theirs)
{
    size_t size = 0;
    BQ_TRY(read_size(type, theirs, &size));
    if (size > our_size)
        size = our_size; /* which tells a newer caller how much was filled in */
    memcpy(theirs, ours, size);
    memcpy(theirs, &size, sizeof size);
    return BQ_OK;
}

bq_status bq_check_reserved(const char *type, const uint32_t *reserved, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (reserved[i])
            return bq_fail(BQ_ERR_UNSUPPORTED,
                           "%s.reserved is not zero: it sets a member that this libbq lacks", type);
    return BQ_OK;
}
