/* A report of 500 problems in headless Chromium, with a script added that uses it as a reader does.
 */
#include <string.h>

#include "tests/support/campaign.h"

/* Its own message on the console proves that any other would have been seen. */
static const char reader[] =
    "<script>const $ = (id) => document.getElementById(id), seen = [];\n"
    "const shown = () => [...document.querySelectorAll('.problem')].filter((p) => "
    "p.offsetHeight);\n"
    "const set = (id, value, event) => { $(id).value = value;"
    " $(id).dispatchEvent(new Event(event)); };\n"
    "seen.push(shown().length);\n"
    "set('order', '-size', 'change'); seen.push(shown()[0].textContent.match(/n=\\d+/)[0]);\n"
    "set('find', 'N=42 bf16', 'input'); seen.push(shown().length);\n"
    "set('find', '', 'input'); $('more').click(); seen.push(shown().length);\n"
    "for (const opened of document.querySelectorAll('.run, .problem:first-child,"
    " .problem:first-child details')) opened.open = true;\n"
    "document.body.style.width = '360px';\n"
    "seen.push(document.body.scrollWidth, document.images.length);\n"
    "seen.push(document.querySelector('main > .wide').scrollWidth,"
    " document.querySelector('.legend .native').offsetWidth);\n"
    "console.log('seen ' + seen.join(' '));</script>";

static void test_page_in_chromium(void **state)
{
    need_program("chromium");
    write_campaign("t.db", 500, 2);
    const char *page = expect_exit(BQTUNE("report", "--db", "t.db"), 0);
    file_write("t.html", text_format("%s%s", page, reader));
    finished result =
        RUN("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir=profile",
            "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr",
            "--window-size=360,800", "--screenshot=t.png", "t.html");
    expect_message(result, 0, "\"seen 25 n=500000 11 500 360 0 328 0\"");
    const char *message = strstr(result.err, ":CONSOLE");
    if (!message || strstr(message + 1, ":CONSOLE"))
        fail_msg("expected one message on the console:\n%s", result.err);
}

int main(void)
{
    const struct CMUnitTest tests[] = { FOLDER_TEST(test_page_in_chromium) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
