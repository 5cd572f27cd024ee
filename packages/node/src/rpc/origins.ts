/** The sites whose pages may call the node, and the CORS headers that tell a browser so. */
import { ChainmeshError, printable } from '@chainmesh/core'

const ANY_ORIGIN = '*'

/** A scheme, such as an extension's, and a host with an optional port. A wildcard would never match. */
const ORIGIN_PATTERN = /^[a-z][\w+.-]*:\/\/[^\s/?#@*]+\/?$/i

export const PREFLIGHT_HEADERS: Record<string, string> = {
  'access-control-allow-methods': 'GET, POST',
  'access-control-allow-headers': 'authorization, content-type',
  // Chromium's limit. The origin of each request is checked anyway.
  'access-control-max-age': '7200'
}

/** Returns the origins as a browser sends them. Throws `BAD_OPTION`. */
export function parseOrigins(origins: readonly string[]): string[] {
  if (!Array.isArray(origins))
    throw new ChainmeshError('BAD_OPTION', `allowedOrigins must be an array, not "${printable(String(origins))}"`)
  return origins.map(origin => {
    const text = String(origin).trim()
    if (text === ANY_ORIGIN) return text
    const url = ORIGIN_PATTERN.test(text) ? URL.parse(text) : null
    if (url !== null) return `${url.protocol}//${url.host}`.toLowerCase()
    const expectedForm = 'an origin like https://wallet.example.org, with a scheme and no path, or *'
    throw new ChainmeshError('BAD_OPTION', `allowedOrigins entry "${printable(text)}" must be ${expectedForm}`)
  })
}

export function isAllowedOrigin(origin: string | undefined, allowedOrigins: readonly string[]): boolean {
  return origin !== undefined && (allowedOrigins.includes(ANY_ORIGIN) || allowedOrigins.includes(origin.toLowerCase()))
}
