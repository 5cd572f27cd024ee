/** Ids, hashes and addresses, which the user can select whole or copy with a button. */
import { createElement, createIcon, getElement } from './dom.js'

// Long enough to read a few words.
const TOAST_DURATION_MS = 2000

const COPY_ICON = 'M9 9h12v12H9zM5 15H3V3h12v2'

/** `description` names the value in the button's label, such as "peer id". */
export function createCopyableValue(description: string, value: string, displayedText: string = value): HTMLElement {
  const button = createElement('button', '', createIcon(COPY_ICON))
  const label = `Copy the ${description}`
  Object.assign(button, { type: 'button', name: description, value, title: label, ariaLabel: label })
  return createElement('div', 'copyable', createElement('code', '', displayedText), button)
}

/** One listener serves all buttons, which refreshes replace. */
export function enableCopyButtons(): void {
  const toast = getElement('toast')
  let toastTimer: ReturnType<typeof setTimeout> | undefined
  document.addEventListener('click', async ({ target }) => {
    const button = (target as Element).closest<HTMLButtonElement>('.copyable button')
    if (button === null) return
    const isCopied = await copyText(button.value)
    toast.textContent = isCopied ? `Copied the ${button.name}` : 'The browser refused to copy. Select the text instead.'
    clearTimeout(toastTimer)
    toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_DURATION_MS)
  })
}

async function copyText(text: string): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text)
    return true
  } catch {
    // The clipboard API exists only on HTTPS and loopback origins.
    return copyBySelection(text)
  }
}

function copyBySelection(text: string): boolean {
  const source = document.body.appendChild(createElement('pre', '', text))
  getSelection()?.selectAllChildren(source)
  const isCopied = document.execCommand('copy')
  source.remove()
  return isCopied
}
