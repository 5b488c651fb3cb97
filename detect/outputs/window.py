"""The live window of `--show`."""

import os
from collections.abc import Callable
from time import monotonic, sleep

import numpy as np

from detect.arrays import Pixels
from detect.errors import InputError

_POLL_SECONDS = 0.02
_LONGEST_WAIT = 10
"""A longer gap between two frames is skipped."""


class Window:
    """Use it from the main thread. Closing it, Q and Escape set `dismissed`."""

    def __init__(self) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # it would land among the results
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        try:
            import pygame
        except ImportError:
            raise InputError("--show needs pygame: pip install 'detect-cl[show]'") from None
        self._pygame = pygame
        self.dismissed = False
        self._pixels: Pixels | None = None
        self._started: tuple[str, float] | None = None
        """The video that is playing, and when its time was zero."""
        try:
            pygame.display.init()
            self._is_visible = pygame.display.get_driver() not in ("offscreen", "dummy")
        except pygame.error:
            self._is_visible = False
        if not self._is_visible and not (pygame.display.get_init() and "SDL_VIDEODRIVER" in os.environ):
            raise InputError("--show found no display to open a window on")

    def show_photo(self, pixels: Pixels, title: str, is_stopped: Callable[[], bool]) -> None:
        """Waits for a key, unless SDL was told to draw where nobody can press one."""
        self._show(pixels, f"{title} (any key goes on, Q quits)")
        while self._is_visible and not (self._poll() or self.dismissed or is_stopped()):
            sleep(_POLL_SECONDS)

    def show_frame(self, pixels: Pixels, title: str, time: float | None) -> None:
        """Waits until the frame's time in the video has come. A live frame has none, and shows at once."""
        if time is not None:
            now = monotonic()
            due = self._started[1] + time if self._started and self._started[0] == title else now
            if not 0 <= due - now <= _LONGEST_WAIT:  # once late, it does not rush to catch up
                due = now
            self._started = title, due - time
            while (left := due - monotonic()) > 0 and not self.dismissed:
                sleep(min(left, _POLL_SECONDS))
                self._poll()
        self._show(pixels, title)
        self._poll()

    def _show(self, pixels: Pixels, title: str) -> None:
        pygame = self._pygame
        height, width = pixels.shape[:2]
        screen = pygame.display.get_surface()
        if screen is None:
            desktop_width, desktop_height = pygame.display.get_desktop_sizes()[0]
            scale = min(1, 0.85 * desktop_width / width, 0.85 * desktop_height / height)
            size = max(round(width * scale), 160), max(round(height * scale), 120)
            screen = pygame.display.set_mode(size, pygame.RESIZABLE)
        self._pixels = pixels
        pygame.display.set_caption(f"detect: {title}")
        self._paint()

    def _paint(self) -> None:
        pygame = self._pygame
        screen = pygame.display.get_surface()
        if screen is None or self._pixels is None:
            return
        height, width = self._pixels.shape[:2]
        picture = pygame.image.frombuffer(np.ascontiguousarray(self._pixels).data, (width, height), "BGR")
        area = picture.get_rect().fit(screen.get_rect())
        if area.size != (width, height):
            picture = pygame.transform.smoothscale(picture, area.size)
        screen.fill("black")
        screen.blit(picture, area)
        pygame.display.flip()

    def _poll(self) -> bool:
        """Whether a key was pressed."""
        pygame, is_pressed = self._pygame, False
        for event in pygame.event.get():
            key = event.key if event.type == pygame.KEYDOWN else None
            self.dismissed |= event.type == pygame.QUIT or key in (pygame.K_q, pygame.K_ESCAPE)
            is_modifier = key is not None and pygame.K_LCTRL <= key <= pygame.K_RGUI  # as in Alt-Tab
            is_pressed |= key is not None and not is_modifier
            if event.type in (pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED):
                self._paint()
        return is_pressed

    def close(self) -> None:
        self._pygame.display.quit()
