/*
 * SDL brings some fifty libraries with it, which would slow the start of every replay, and which a
 * server does not have. So QEMU's window calls the stubs here, and SDL is loaded only to open one.
 */
#include "engine/qemu.h"

#include <dlfcn.h>

#include "engine/machine/vcpu.h"
#include "engine/record/devices/window_hooks.h"

#define LIBRARY "libSDL2-2.0.so.0"
#define SDL_INIT_VIDEO 0x20

/* clang-format off */
#define FUNCTIONS(F)                                                                               \
    F(CreateColorCursor) F(CreateCursor) F(CreateRGBSurfaceFrom) F(CreateRenderer)                 \
    F(CreateTexture) F(CreateWindow) F(DestroyRenderer) F(DestroyTexture) F(DestroyWindow)         \
    F(EnableScreenSaver) F(FreeCursor) F(FreeSurface) F(GL_CreateContext) F(GL_DeleteContext)      \
    F(GL_SetAttribute) F(GL_SetSwapInterval) F(GetCursor) F(GetError) F(GetHintBoolean)            \
    F(GetModState) F(GetMouseState) F(GetWindowFlags) F(GetWindowFromID) F(GetWindowSize)          \
    F(GetWindowWMInfo) F(HideWindow) F(Init) F(LoadBMP_RW) F(LogSetAllPriority) F(MapRGB)          \
    F(PollEvent) F(QuitSubSystem) F(RWFromFile) F(RenderClear) F(RenderCopy) F(RenderPresent)      \
    F(RenderSetLogicalSize) F(SetColorKey) F(SetCursor) F(SetHint) F(SetRelativeMouseMode)         \
    F(SetWindowFullscreen) F(SetWindowGrab) F(SetWindowIcon) F(SetWindowSize) F(SetWindowTitle)    \
    F(ShowCursor) F(ShowWindow) F(UpdateTexture) F(WarpMouseInWindow)
/* clang-format on */

#define DEFINE_STUB(name)                                                                          \
    static void *address_of_##name __attribute__((used));                                          \
    __asm__(".pushsection .text; .globl SDL_" #name "; .hidden SDL_" #name "\n"                    \
            "SDL_" #name ": jmp *address_of_" #name "(%rip); .popsection");
#define BIND_STUB(name) address_of_##name = dlsym(library, "SDL_" #name);

FUNCTIONS(DEFINE_STUB)

int SDL_Init(uint32_t subsystems);
const char *SDL_GetError(void);

/* Returns what stands in the way, or NULL. */
static char *start_sdl(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);

    if (!library) {
        return g_strdup("SDL 2 is not installed (Debian's package is libsdl2-2.0-0)");
    }
    FUNCTIONS(BIND_STUB)
    /* SDL would otherwise draw off screen, or take over the host's own console. */
    g_setenv("SDL_VIDEODRIVER", getenv("DISPLAY") ? "x11" : "wayland", false);
    /* QEMU installs its own handlers later. */
    g_setenv("SDL_NO_SIGNAL_HANDLERS", "1", true);
    if (SDL_Init(SDL_INIT_VIDEO)) {
        return g_strdup_printf("the display cannot be reached (%s)", SDL_GetError());
    }
    return NULL;
}

bool bw_window_opens(bool was_asked_for)
{
    static const char *advice = "use -vnc :0, -display curses or -nographic";
    bool has_display = getenv("DISPLAY") || getenv("WAYLAND_DISPLAY");
    g_autofree char *obstacle = NULL;

    if (!was_asked_for && !(bw_active && has_display)) {
        return false;
    }
    obstacle = has_display ? start_sdl() : g_strdup("DISPLAY is not set");
    if (obstacle && was_asked_for) {
        error_report("there can be no window, since %s; %s", obstacle, advice);
        exit(EXIT_FAILURE);
    } else if (obstacle) {
        warn_report("there is no window, since %s; %s", obstacle, advice);
    }
    return !obstacle;
}
