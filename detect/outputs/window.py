"""The live window of `--show`."""

import os

import numpy as np

from detect.arrays import Pixels
from detect.errors import InputError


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
        try:
            pygame.display.init()
            is_visible = pygame.display.get_driver() not in ("offscreen", "dummy")
        except pygame.error:
            is_visible = False
        if not is_visible and not (pygame.display.get_init() and "SDL_VIDEODRIVER" in os.environ):
            raise InputError("--show found no display to open a window on")

    def show(self, pixels: Pixels, title: str) -> None:
        pygame = self._pygame
        height, width = pixels.shape[:2]
        screen = pygame.display.get_surface()
        if screen is None:
            desktop_width, desktop_height = pygame.display.get_desktop_sizes()[0]
            scale = min(1, 0.85 * desktop_width / width, 0.85 * desktop_height / height)
            size = max(round(width * scale), 160), max(round(height * scale), 120)
            screen = pygame.display.set_mode(size, pygame.RESIZABLE)
        picture = pygame.image.frombuffer(np.ascontiguousarray(pixels).data, (width, height), "BGR")
        area = picture.get_rect().fit(screen.get_rect())
        screen.fill("black")
        if area.size != (width, height):
            picture = pygame.transform.smoothscale(picture, area.size)
        screen.blit(picture, area)
        pygame.display.set_caption(f"detect: {title}")
        self.refresh()

    def refresh(self) -> None:
        pygame = self._pygame
        if pygame.display.get_surface() is not None:
            pygame.display.flip()
        for event in pygame.event.get():
            pressed = event.key if event.type == pygame.KEYDOWN else None
            self.dismissed |= event.type == pygame.QUIT or pressed in (pygame.K_q, pygame.K_ESCAPE)

    def close(self) -> None:
        self._pygame.display.quit()
