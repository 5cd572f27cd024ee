/** What differs between Node and a browser. `browser.ts` has the same exports. */
import { lookup, resolveTxt } from 'node:dns/promises'

export { fileStorage } from '../storage/file-storage.js'

/** Undefined where only the transports can resolve a name. */
export const resolveWithSystemDns: ((name: string) => Promise<string[]>) | undefined = async name =>
  (await lookup(name, { all: true })).map(({ address }) => address)

export async function resolveTxtRecords(name: string): Promise<string[]> {
  return (await resolveTxt(name)).map(chunks => chunks.join(''))
}

/** Whether a WebSocket without TLS may be opened to another machine. */
export function allowsPlainWebSockets(): boolean {
  return true
}
