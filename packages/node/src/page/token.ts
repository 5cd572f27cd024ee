/** The RPC token: its prompt, and its storage for the lifetime of the tab. */
import { getElement } from './dom.js'

const STORAGE_KEY = 'chainmesh-token'

// Node's limit for all headers. It may reset the connection for a much longer request, which looks like an outage.
const MAX_TOKEN_LENGTH = 16 * 1024

// Keeps the token if the browser blocks session storage.
let currentToken: string | undefined

export function loadToken(): string | undefined {
  currentToken ??= accessStorage(storage => storage.getItem(STORAGE_KEY)) ?? undefined
  return currentToken !== undefined && findTokenDefect(currentToken) === undefined ? currentToken : undefined
}

export function clearToken(): void {
  currentToken = undefined
  accessStorage(storage => storage.removeItem(STORAGE_KEY))
}

/** Shows the form until the user submits a token that can be sent in a header, and stores that token. */
export async function promptForToken(onDefect: (defect: string) => void): Promise<void> {
  const form = getElement('unlock')
  const input = getElement('token') as HTMLInputElement
  form.hidden = false
  input.focus()
  const token = await new Promise<string>(resolve => {
    form.onsubmit = event => {
      event.preventDefault()
      const text = input.value.trim()
      const defect = findTokenDefect(text)
      input.value = ''
      if (defect === undefined) resolve(text)
      else onDefect(defect)
    }
  })
  form.hidden = true
  currentToken = token
  accessStorage(storage => storage.setItem(STORAGE_KEY, token))
}

function findTokenDefect(token: string): string | undefined {
  if (token === '') return 'is empty'
  if (token.length > MAX_TOKEN_LENGTH) return `is longer than ${MAX_TOKEN_LENGTH} characters`
  const index = token.search(/[^ -~]/)
  return index === -1 ? undefined : `has a character that is not printable ASCII, at position ${index + 1}`
}

function accessStorage<Result>(operation: (storage: Storage) => Result): Result | undefined {
  try {
    return operation(sessionStorage)
  } catch {
    return undefined
  }
}
