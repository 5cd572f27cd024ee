/** Reads the certificate of the WebSocket listeners, and reads it again when it is renewed. */
import { X509Certificate } from 'node:crypto'
import { readFileSync, unwatchFile, watchFile } from 'node:fs'
import { resolve } from 'node:path'
import { createSecureContext } from 'node:tls'
import { asError, ChainmeshError, printable } from '@chainmesh/core'

// The files are polled, because a renewal usually replaces a symbolic link, which `fs.watch` does not report.
const POLL_INTERVAL_MS = 2000

export interface TlsInit {
  /** The certificate in PEM, followed by its intermediates. */
  certFile: string
  /** Its private key in PEM, not encrypted. */
  keyFile: string
}

export interface Certificate {
  cert: string
  key: string
}

export class TlsFiles {
  certificate: Certificate
  readonly #paths: [certFile: string, keyFile: string]
  readonly #onWarning: (warning: Error) => void

  /** Throws `BAD_OPTION` or `BAD_CERTIFICATE`. */
  constructor(init: TlsInit, onWarning: (warning: Error) => void) {
    if (typeof init?.certFile !== 'string' || typeof init.keyFile !== 'string')
      throw new ChainmeshError('BAD_OPTION', 'tls must have the paths certFile and keyFile')
    this.#paths = [resolve(init.certFile), resolve(init.keyFile)]
    this.#onWarning = onWarning
    this.certificate = this.#readCertificate()
  }

  /** Calls `onRenewal` after each valid change, until the returned function is called. */
  watchFiles(onRenewal: (certificate: Certificate) => void): () => void {
    const reloadCertificate = (): void => {
      try {
        onRenewal((this.certificate = this.#readCertificate()))
      } catch (cause) {
        const message = `${asError(cause).message}; the previous certificate stays in use`
        this.#onWarning(new ChainmeshError('BAD_CERTIFICATE', message, { cause }))
      }
    }
    for (const path of this.#paths)
      watchFile(path, { persistent: false, interval: POLL_INTERVAL_MS }, reloadCertificate)
    return () => {
      for (const path of this.#paths) unwatchFile(path, reloadCertificate)
    }
  }

  #readCertificate(): Certificate {
    const [certFile, keyFile] = this.#paths
    try {
      // `TextDecoder` removes a byte order mark.
      const [cert, key] = this.#paths.map(path => new TextDecoder().decode(readFileSync(path))) as [string, string]
      if (!cert.includes('CERTIFICATE-----')) throw new Error('the first has no certificate in PEM')
      if (!key.includes('PRIVATE KEY-----')) throw new Error('the second has no private key in PEM')
      createSecureContext({ cert, key })
      const { validToDate } = new X509Certificate(cert)
      // The node's other listeners still work, so this does not fail the start.
      if (validToDate.getTime() < Date.now()) {
        const message = `the certificate in ${certFile} expired at ${validToDate.toISOString()}, so browsers reject it`
        this.#onWarning(new ChainmeshError('BAD_CERTIFICATE', printable(message, 1000)))
      }
      return { cert, key }
    } catch (cause) {
      const message = `cannot use the certificate ${certFile} with the key ${keyFile}: ${asError(cause).message}`
      throw new ChainmeshError('BAD_CERTIFICATE', printable(message, 1000), { cause })
    }
  }
}
