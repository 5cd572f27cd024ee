/** Checks the token, cookie, `Origin` and `Host` of a request. */
import { isIP } from 'node:net'
import { ChainmeshError, printable } from '@chainmesh/core'
import { isAllowedOrigin } from './origins.js'
import { hasToken } from './token.js'
import type { IncomingHttpHeaders } from 'node:http'

export interface HttpRejection {
  status: number
  code: string
  reason: string
}

export interface AccessRules {
  token?: string | undefined
  /** The admin secret, which also grants all that `token` does. */
  cookie?: string | undefined
  /** In lower case. */
  allowedHosts: readonly string[]
  allowedOrigins: readonly string[]
}

/** Returns a rejection, or undefined if the request is allowed. A public route needs no token. */
export function checkAccess(
  { host = '', origin, authorization = '' }: IncomingHttpHeaders,
  { token, cookie, allowedHosts, allowedOrigins }: AccessRules,
  isPublic: boolean
): HttpRejection | undefined {
  const hostname = host
    .replace(/:\d+$/, '')
    .replace(/^\[(.*)\]$/, '$1')
    .toLowerCase()
  const isAllowedHost = allowedHosts.includes(hostname)
  const isOwnOrigin = origin === `http://${host}` || (isAllowedHost && origin === `https://${host}`)
  // Browsers send `Origin` with every cross-origin request whose response a page could read. Other clients send none.
  if (origin !== undefined && !isOwnOrigin && !isAllowedOrigin(origin, allowedOrigins)) {
    return {
      status: 403,
      code: 'FOREIGN_ORIGIN',
      reason: `cross-origin request rejected: Origin is ${printable(origin)}, which is not in allowedOrigins`
    }
  }
  if (cookie !== undefined && authorization !== '' && hasToken(authorization, cookie)) return undefined
  if (token !== undefined) {
    if (hasToken(authorization, token)) return undefined
    if (!isPublic)
      return {
        status: 401,
        code: 'BAD_TOKEN',
        reason: 'missing or invalid token in the "Authorization: Bearer" header'
      }
  }
  // Prevents DNS rebinding, where the request is same-origin but `Host` has the attacker's name.
  if (!isAllowedHost && hostname !== 'localhost' && isIP(hostname) === 0) {
    return {
      status: 403,
      code: 'FOREIGN_HOST',
      reason: `Host "${printable(hostname)}" is not an IP address, localhost, or a name in allowedHosts`
    }
  }
  return undefined
}

/** A loopback caller may be a proxy for the public, and wallets may hold the token, so neither is sufficient. */
export function requireAdmin({ authorization = '' }: IncomingHttpHeaders, { cookie }: AccessRules): void {
  if (cookie === undefined) {
    throw new ChainmeshError(
      'ADMIN_DISABLED',
      'the admin methods are disabled: start the node with the option rpc.cookieFile, and send the contents of ' +
        'that file in the "Authorization: Bearer" header'
    )
  }
  if (hasToken(authorization, cookie)) return
  throw new ChainmeshError(
    'ADMIN_REQUIRED',
    `this method requires the contents of the node's cookie file in the "Authorization: Bearer" header`
  )
}
