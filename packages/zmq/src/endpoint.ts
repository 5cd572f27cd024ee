import { ChainmeshError, printable } from '@chainmesh/core'

const TCP_PATTERN = /^tcp:\/\/(?<host>\[[\da-f:.]+\]|[\w.-]+|\*):(?<port>\d+|\*)\/?$/i
const IPC_PATTERN = /^ipc:\/\/(?<path>.+)$/i
const MAX_PORT = 65_535

/** Normalises a user-supplied endpoint to the form that ZMQ accepts. Throws `BAD_OPTION`. */
export function parseEndpoint(text: string, purpose: 'bind' | 'connect'): string {
  const endpoint = String(text).trim()
  const throwBadEndpoint = (reason: string): never => {
    throw new ChainmeshError('BAD_OPTION', `the ZMQ endpoint "${printable(endpoint)}" ${reason}`)
  }
  const path = IPC_PATTERN.exec(endpoint)?.groups!.path
  if (path !== undefined) return `ipc://${path}`

  const { host, port } = (TCP_PATTERN.exec(endpoint)?.groups ??
    throwBadEndpoint('is not tcp://HOST:PORT or ipc://PATH')) as { host: string; port: string }
  const portNumber = port === '*' ? 0 : Number(port)
  // ZMQ would truncate the port to 16 bits.
  if (portNumber > MAX_PORT) throwBadEndpoint(`has a port above ${MAX_PORT}`)
  if (purpose === 'connect' && (host === '*' || portNumber === 0)) throwBadEndpoint('must name one host and one port')
  // ZMQ does not resolve host names when it binds.
  return `tcp://${host.toLowerCase() === 'localhost' ? '127.0.0.1' : host}:${portNumber}`
}

export function isIpv6(endpoint: string): boolean {
  return endpoint.startsWith('tcp://[')
}
