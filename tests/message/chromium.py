"""Finds the text that Chromium shows, offline and with the page's scripts off."""

import contextlib
from collections import Counter

from playwright.sync_api import sync_playwright

from spamd.features.normalization import remove_invisible_characters

# (width, color scheme): text is visible if a desktop, a phone or dark mode shows it.
ENVIRONMENTS = ((1280, "light"), (375, "light"), (1280, "dark"))

# `innerText` omits only what `display` and `visibility` hide. So this first blanks the text that
# layout and the computed colors show to be illegible in every environment.
_MARK_LEGIBLE_TEXT = """() => {
  const context = new OffscreenCanvas(1, 1).getContext('2d', {willReadFrequently: true});
  const paint = colors => {
    for (const color of ['white', ...colors]) {
      context.fillStyle = color;
      context.fillRect(0, 0, 1, 1);
    }
    return context.getImageData(0, 0, 1, 1).data;
  };
  const isLegible = node => {
    const style = getComputedStyle(node.parentElement), range = document.createRange();
    if (style.visibility != 'visible' || parseFloat(style.fontSize) <= 3) return false;
    range.selectNode(node);
    let {left, top, right, bottom} = range.getBoundingClientRect();
    let opacity = 1, backgrounds = [], hasImage = false, isOpaque = false;
    for (let element = node.parentElement; element; element = element.parentElement) {
      const outer = getComputedStyle(element), box = element.getBoundingClientRect();
      opacity *= outer.opacity;
      hasImage ||= !isOpaque && outer.backgroundImage != 'none';
      isOpaque ||= outer.backgroundColor.startsWith('rgb(');
      backgrounds.unshift(outer.backgroundColor);
      const clips = outer.overflow != 'visible' && outer.display != 'inline';
      if (clips && Math.min(box.width, box.height) <= 2) return false;
    }
    if (right <= 0 || bottom <= 0 || right == left || bottom == top) return false;
    const back = paint(backgrounds), front = paint([...backgrounds, style.color]);
    const contrast = Math.max(...[0, 1, 2].map(i => Math.abs(back[i] - front[i]))) / 255;
    return opacity * (hasImage ? 1 : contrast) >= 0.08;
  };
  const walker = document.createTreeWalker(document.documentElement, NodeFilter.SHOW_TEXT);
  for (let node; node = walker.nextNode(); ) {
    if (!node.data.trim() || node.parentElement.closest('style')) continue;
    node.isLegible ||= !!node.parentElement.closest('option') || isLegible(node);
  }
}"""
_READ_LEGIBLE_TEXT = """() => {
  const walker = document.createTreeWalker(document.documentElement, NodeFilter.SHOW_TEXT);
  for (let node; node = walker.nextNode(); ) {
    if (node.isLegible === false) {
      node.data = parseFloat(getComputedStyle(node.parentElement).fontSize) > 3 ? ' ' : '';
    }
  }
  return document.documentElement.innerText;
}"""


def count_words(text):
    return Counter(remove_invisible_characters(text).upper().split())


@contextlib.contextmanager
def open_renderer(executable_path):
    """Yield a function from HTML to the counts of the words that Chromium shows."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable_path, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        context = browser.new_context(java_script_enabled=False, offline=True)
        context.route("**/*", lambda route: route.abort())
        page = context.new_page()

        def evaluate_in_environments(script, environments):
            results = []
            for width, color_scheme in reversed(environments):
                if len(environments) > 1:  # the first is the default, and is restored last
                    page.set_viewport_size({"width": width, "height": 720})
                    page.emulate_media(color_scheme=color_scheme)
                results.append(page.evaluate(script))
            return results

        def count_visible_words(source):
            if "refresh" in source.lower():  # a <meta> would navigate away
                source = source.replace("http-equiv", "name").replace("HTTP-EQUIV", "name")
            environments = ENVIRONMENTS if "@media" in source else ENVIRONMENTS[:1]
            page.set_content(source, wait_until="domcontentloaded")
            evaluate_in_environments(_MARK_LEGIBLE_TEXT, environments)
            words = Counter()
            for text in evaluate_in_environments(_READ_LEGIBLE_TEXT, environments):
                words |= count_words(text)
            return words

        yield count_visible_words
        browser.close()
