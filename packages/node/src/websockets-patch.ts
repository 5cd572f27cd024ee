/**
 * libp2p's WebSocket transport, with what a public listener needs and it has no option for: a bound on a message and on
 * unread pongs, a renewed certificate, and the address of a proxy's client.
 */
import { isIP } from 'node:net'
import { isLocalIp } from '@chainmesh/node-manager/internal'
import { webSockets } from '@libp2p/websockets'
import type { TlsFiles } from './tls-files.js'
import type { Listener, Transport } from '@libp2p/interface'
import type { WebSocketsComponents } from '@libp2p/websockets'
import type { EventEmitter } from 'node:events'
import type { IncomingMessage } from 'node:http'
import type { Server } from 'node:https'

// A message is buffered whole, even before the handshake. It carries Noise packets, which have at most 64 KiB each.
const MAX_MESSAGE_BYTES = 1024 * 1024

// A client that does not read gets no pong beyond this backlog.
const MAX_BACKLOG_FOR_PONG_BYTES = 64 * 1024

/** The private members of libp2p's listener. `wsServer` is a `WebSocketServer` of the library `ws`. */
interface ListenerInternals extends Listener {
  wsServer: { options: { maxPayload: number; autoPong: boolean } }
  https?: Server
  onWsServerConnection(socket: ServerSocket, request: IncomingMessage): void
}

interface ServerSocket extends EventEmitter<{ ping: [data: Uint8Array] }> {
  bufferedAmount: number
  pong(data: Uint8Array): void
}

export function patchedWebSockets(tlsFiles: TlsFiles | undefined): (components: WebSocketsComponents) => Transport {
  return components => {
    const transport = webSockets({ https: tlsFiles?.certificate })(components)
    const createListener = transport.createListener.bind(transport)
    transport.createListener = options => patchListener(createListener(options) as ListenerInternals, tlsFiles)
    return transport
  }
}

function patchListener(listener: ListenerInternals, tlsFiles: TlsFiles | undefined): Listener {
  Object.assign(listener.wsServer.options, { maxPayload: MAX_MESSAGE_BYTES, autoPong: false })
  const acceptSocket = listener.onWsServerConnection.bind(listener)
  listener.onWsServerConnection = (socket, request) => {
    socket.on('ping', data => {
      if (socket.bufferedAmount < MAX_BACKLOG_FOR_PONG_BYTES) socket.pong(data)
    })
    Object.defineProperty(request.socket, 'remoteAddress', { value: getClientAddress(request) })
    acceptSocket(socket, request)
  }
  listener.addEventListener('listening', () => {
    if (tlsFiles === undefined || listener.https === undefined) return
    const stopWatching = tlsFiles.watchFiles(certificate => listener.https!.setSecureContext(certificate))
    listener.addEventListener('close', stopWatching)
  })
  return listener
}

/**
 * Each proxy appends its client's address to `X-Forwarded-For`. Only a hop with a local address is believed, so the
 * result is the last public address, and a client cannot choose it.
 */
function getClientAddress({ socket, headers }: IncomingMessage): string | undefined {
  let address = socket.remoteAddress
  const forwardedAddresses = String(headers['x-forwarded-for'] ?? '').split(',')
  while (address !== undefined && isLocalIp(address)) {
    // Some proxies add the port.
    const hop = forwardedAddresses
      .pop()
      ?.trim()
      .replace(/^(?:\[(.+)\]|([\d.]+))(?::\d+)?$/, '$1$2')
    if (hop === undefined || isIP(hop) === 0 || hop.includes('%')) break
    address = hop
  }
  return address
}
