/** Binds the endpoints from `parseEndpoint`, with ZMQ's semantics. */
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { lstatSync, rmSync } from 'node:fs'
import { connect, isIP, isIPv6 } from 'node:net'
import { networkInterfaces, tmpdir } from 'node:os'
import { join } from 'node:path'
import type { AddressInfo, Server } from 'node:net'

const SCHEME_LENGTH = 'tcp://'.length

/** Returns the endpoint as bound, with its real address and port. */
export async function bindEndpoint(server: Server, endpoint: string): Promise<string> {
  const target = endpoint.slice(SCHEME_LENGTH)
  if (endpoint.startsWith('ipc://')) {
    const path = target === '*' ? join(tmpdir(), `chainmesh-${randomUUID()}`) : target
    // `@` names a socket in Linux's abstract namespace, which has no file.
    if (!path.startsWith('@')) await removeStaleSocket(path)
    // Node would reject a path that looks like a port number.
    await once(server.listen({ path: path.replace(/^@/, '\0').replace(/^(?=\d)/, './') }), 'listening')
    return `ipc://${path}`
  }
  const colonIndex = target.lastIndexOf(':')
  const host = resolveHost(target.slice(0, colonIndex))
  await once(server.listen({ host, port: Number(target.slice(colonIndex + 1)) }), 'listening')
  const { address, port } = server.address() as AddressInfo
  return `tcp://${isIPv6(address) ? `[${address}]` : address}:${port}`
}

function resolveHost(host: string): string {
  if (host === '*') return '0.0.0.0'
  const address = host.replace(/^\[(.*)\]$/, '$1')
  if (isIP(address) !== 0) return address
  const interfaceAddress = networkInterfaces()[host]?.find?.(({ family }) => family === 'IPv4')?.address
  if (interfaceAddress === undefined) throw new Error(`host ${host} is neither an IP address nor a network interface`)
  return interfaceAddress
}

/** A killed process leaves its socket file behind. The file is removed only if a connection to it is refused. */
async function removeStaleSocket(path: string): Promise<void> {
  const stats = lstatSync(path, { throwIfNoEntry: false })
  if (stats === undefined) return
  if (!stats.isSocket()) throw new Error(`the file ${path} exists and is not a socket`)
  const probeSocket = connect({ path })
  const isStale = await once(probeSocket, 'connect').then(
    () => false,
    error => error.code === 'ECONNREFUSED'
  )
  probeSocket.destroy()
  if (isStale) rmSync(path)
}
