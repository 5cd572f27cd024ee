/** Runs tests of the status page in the Chromium on the `PATH`. */
import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import test from 'ava'
import { chromium } from 'playwright-core'

const executablePath = process.env.PATH.split(delimiter)
  .map(directory => join(directory, 'chromium'))
  .find(existsSync)
if (executablePath === undefined && process.env.CHAINMESH_REQUIRE_CHROMIUM)
  throw new Error('CHAINMESH_REQUIRE_CHROMIUM is set, but chromium is not on the PATH')

// Allows for a heavily loaded machine.
const PAGE_TIMEOUT_MS = 90_000

let browser
test.after.always(async () => browser?.close())

/** Calls `scenario(t, page, waitForText)`. `contextOptions` are Playwright's, for the page's browser context. */
export function testPage(title, scenario, contextOptions) {
  if (executablePath === undefined) return test.skip(`${title} (chromium is not installed)`, scenario)
  return test.serial(title, async t => {
    browser ??= await chromium.launch({ executablePath })
    const page = await browser.newPage(contextOptions)
    t.teardown(async () => page.close())
    page.setDefaultTimeout(PAGE_TIMEOUT_MS)
    await scenario(t, page, async (selector, hasText) => page.locator(selector, { hasText }).waitFor())
  })
}

/** Returns the visible texts whose contrast ratio is below the 4.5 that WCAG AA requires of normal text. */
export async function findLowContrastTexts(page) {
  const texts = await page.evaluate(measureTextContrast)
  if (texts.length === 0) throw new Error('the page has no visible text')
  return texts.filter(({ ratio }) => ratio < 4.5)
}

/** Runs in the browser. A canvas composites the colours, so that any CSS colour syntax and any opacity count. */
function measureTextContrast() {
  const context = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true })
  const paintAndGetLuminance = layers => {
    for (const [color, opacity] of layers)
      Object.assign(context, { fillStyle: color, globalAlpha: opacity }).fillRect(0, 0, 1, 1)
    const [red, green, blue] = Array.from(context.getImageData(0, 0, 1, 1).data, byte =>
      byte / 255 <= 0.04045 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue
  }
  const texts = []
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT)
  while (walker.nextNode()) {
    const { data: text, parentElement } = walker.currentNode
    if (text.trim() === '' || !parentElement.checkVisibility()) continue
    const styles = []
    for (let element = parentElement; element !== null; element = element.parentElement)
      styles.unshift(getComputedStyle(element))
    let opacity = 1
    const backgrounds = styles.map(style => [style.backgroundColor, (opacity *= Number(style.opacity))])
    const luminances = [
      paintAndGetLuminance([['white', 1], ...backgrounds]),
      paintAndGetLuminance([[styles.at(-1).color, opacity]])
    ]
    texts.push({ text, ratio: (Math.max(...luminances) + 0.05) / (Math.min(...luminances) + 0.05) })
  }
  return texts
}
