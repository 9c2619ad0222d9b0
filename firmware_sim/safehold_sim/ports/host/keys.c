#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "host.h"

#define MOST_TEXT 1024u
#define SPACES " \t\r\n"

/* What follows the heading, in `text`. Returns the file's permissions. */
static mode_t read_after(const char *path, const char *heading, char *text, const char *problem) {
    struct stat status;
    FILE *file = fopen(path, "r");
    if (file == NULL || fstat(fileno(file), &status) != 0) {
        refuse(path, strerror(errno));
    }
    text[fread(text, 1, MOST_TEXT - 1, file)] = 0;
    (void)fclose(file);
    const char *found = strstr(text, heading);
    if (found == NULL) {
        refuse(path, problem);
    }
    memmove(text, found + strlen(heading), strlen(found) - strlen(heading) + 1);
    return status.st_mode;
}

void read_public_key(const char *path, uint8_t key[SH_KEY_BYTES]) {
    static const uint8_t ed25519[] = {0x30, 0x2A, 0x30, 5, 6, 3, 0x2B, 0x65, 0x70, 3, 0x21, 0};
    const char *problem = "is not the NAME.pub.pem that `safehold keygen NAME` writes";
    char text[MOST_TEXT];
    uint8_t der[sizeof ed25519 + SH_KEY_BYTES];
    size_t size = 0;
    (void)read_after(path, "-----BEGIN PUBLIC KEY-----", text, problem);
    if (sodium_base642bin(der, sizeof der, text, strcspn(text, "-"), SPACES, &size, NULL,
                          sodium_base64_VARIANT_ORIGINAL) != 0 ||
        size != sizeof der || memcmp(der, ed25519, sizeof ed25519) != 0) {
        refuse(path, problem);
    }
    memcpy(key, der + sizeof ed25519, SH_KEY_BYTES);
}

void read_link_key(const char *path, uint8_t key[SH_LINK_KEY_BYTES]) {
    const char *problem = "is not the NAME.link that `safehold keygen --link NAME` writes";
    char text[MOST_TEXT];
    size_t size = 0;
    const mode_t mode = read_after(path, "safehold link key 1", text, problem);
    if (sodium_hex2bin(key, SH_LINK_KEY_BYTES, text, strlen(text), SPACES, &size, NULL) != 0 ||
        size != SH_LINK_KEY_BYTES) {
        refuse(path, problem);
    }
    if (mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)) {
        refuse(path, "is a private key that other users can read or change; chmod 600 it");
    }
}
