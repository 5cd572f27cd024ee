/** The exports of `node.ts`, which documents them, for a page or a worker. */
import { ChainmeshError } from '@chainmesh/core'

export function fileStorage(): never {
  throw new ChainmeshError('BAD_OPTION', 'a browser has no files: give storage an object with load and save methods')
}

export const resolveWithSystemDns = undefined

export async function resolveTxtRecords(name: string): Promise<never> {
  const advice = "give createLibp2p the option dns, or use the node's own address"
  throw new ChainmeshError('BAD_MULTIADDR', `a browser cannot resolve ${name}: ${advice}`)
}

export function allowsPlainWebSockets(): boolean {
  // A worker from a blob has its page's origin, but not its protocol.
  return !globalThis.location?.origin.startsWith('https:')
}
