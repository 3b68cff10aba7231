#include "symbolize/go/layout.h"

/* As each release's own debug information has them. */
static const struct go_layout layouts[] = {
    {26, 56, 104, 144, 152, 176, 64, 208, 56}, {25, 56, 104, 144, 152, 176, 64, 200, 56},
    {23, 56, 112, 152, 160, 184, 72, 208, 56}, {13, 56, 112, 144, 152, 176, 72, 208, 64},
    {11, 56, 112, 144, 152, 176, 72, 208, 72}, {10, 56, 112, 144, 152, 168, 72, 208, 72},
    {9, 56, 112, 144, 152, 168, 72, 0, 0},     {8, 64, 120, 184, 192, 208, 72, 168, 40},
};

const struct go_layout *go_layout_of_release(int release)
{
    const struct go_layout *layout = layouts;

    while (layout->since > release)
        layout++;
    return layout;
}
