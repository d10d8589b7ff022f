# The fields of the generated documents. A model wrote all the text here.
#
# value: a generator in values.py.
# names: what a user may call the field. The last name is only for reporting.
# about: descriptions. The last one is only for reporting.
# labels: what a document prints, for en; de; fr; es; it; nl; pl; id; pt; sv; cs. "|" separates synonyms.
# A field with `reporting: true` is neither printed nor asked for in tuning.

parties:
  vendor:
    value: company
    names: company|vendor|seller|merchant|store name|company name|vendor name|issuer|business name|shop|supplier name|supplier|merchant name|seller name
    about: the company that issued the document|name of the seller|who sent the invoice|the business that was paid|the shop's or vendor's legal name|name of the issuing business
    labels: From|Seller|Vendor|Supplier|Issued by; Verkäufer|Lieferant|Absender; Vendeur|Fournisseur|Émetteur; Vendedor|Proveedor|Emisor; Fornitore|Mittente|Venditore; Leverancier|Van; Sprzedawca; Penjual|Dari; Fornecedor|Emitente; Säljare|Leverantör; Dodavatel
  vendor_address:
    value: address
    names: address|vendor address|company address|seller address|store address|merchant address|supplier address|business address|issuer address
    about: the seller's postal address|address of the company that issued it|full street address of the shop|where the vendor is located
    labels: Address; Anschrift|Adresse; Adresse; Dirección; Indirizzo; Adres; Adres; Alamat; Endereço|Morada; Adress; Adresa
  customer:
    value: party
    names: customer|customer name|buyer|bill to|client|recipient|buyer name|billed to|client name
    about: who is billed|name of the customer|the person or company that has to pay|the buyer
    labels: Bill To|Customer|Sold To|Invoice To|Client|To|Billed to; Rechnungsempfänger|Kunde|An; Client|Facturé à|Destinataire; Cliente|Facturar a; Cliente|Destinatario|Spett.le; Klant|Aan|Factuur aan; Nabywca; Pelanggan|Kepada; Cliente|Faturar a; Kund|Köpare; Odběratel
  customer_address:
    value: address
    names: customer address|billing address|buyer address|bill to address|recipient address|client address
    about: the customer's address|address of the buyer|where the invoice is sent
    labels: Billing address; Rechnungsadresse; Adresse de facturation; Dirección de facturación; Indirizzo di fatturazione; Factuuradres; Adres nabywcy; Alamat penagihan; Endereço de cobrança; Fakturaadress; Fakturační adresa
  shipping_address:
    value: address
    names: shipping address|delivery address|ship to address|deliver to
    about: where the goods are delivered|the address for delivery
    labels: Ship To|Deliver To|Delivery address; Lieferadresse|Lieferanschrift; Adresse de livraison|Livré à; Dirección de envío|Enviar a; Indirizzo di consegna; Afleveradres; Adres dostawy; Alamat pengiriman; Endereço de entrega; Leveransadress; Dodací adresa

contact:
  phone:
    value: phone
    names: phone|telephone|phone number|tel|vendor phone|contact number|telephone number
    about: the telephone number|the seller's phone number|number to call
    labels: Tel|Phone|Tel No.|Telephone|Ph; Tel.|Telefon; Tél.|Téléphone; Tel.|Teléfono; Tel.|Telefono; Tel.|Telefoon; Tel.|Telefon; Telp|Telepon; Tel.|Telefone; Tel|Telefon; Tel.|Telefon
  fax:
    value: phone
    names: fax|fax number|fax no
    about: the fax number|number of the fax
    labels: Fax|Fax No.; Fax|Telefax; Fax|Télécopie; Fax; Fax; Fax; Faks; Faks; Fax; Fax; Fax
  email:
    value: email
    names: email|email address|e-mail|vendor email|contact email
    about: the email address|where to send email
    labels: Email|E-mail; E-Mail; Courriel|E-mail; Correo|Email; Email|E-mail; E-mail; E-mail; Email; E-mail; E-post; E-mail
  website:
    value: website
    names: website|url|web site|homepage
    about: the company's website|the web address
    labels: Web|Website; Internet|Web; Site web; Web|Sitio web; Sito; Website; Strona; Situs; Site; Webbplats; Web
  tax_id:
    value: tax_id
    names: tax id|vat number|vat id|tax number|gst number|vendor tax id|seller vat id|tax registration number
    about: the seller's VAT or tax registration number|tax identification number|the VAT ID of the issuer
    labels: VAT No.|Tax ID|GST Reg No|VAT Reg. No.|GST ID|EIN|ABN|GSTIN; USt-IdNr.|Steuernummer|UID; N° TVA|TVA intracommunautaire; NIF|CIF|RFC; P.IVA|Partita IVA; BTW-nummer|BTW nr.; NIP; NPWP; NIF|Contribuinte; Momsreg.nr; DIČ
  registration_number:
    value: code
    names: registration number|company registration number|company number|business registration no
    about: the company's registration number|number in the commercial register
    labels: Company No.|Co. Reg. No.|Reg. No.; Handelsregister|HRB; SIRET|RCS; Registro Mercantil; REA; KvK|KvK-nummer; REGON|KRS; NIB; Registo comercial; Org.nr; IČO

payment:
  iban:
    value: iban
    names: iban|bank account|account number|vendor iban|iban number
    about: the bank account to pay into|the IBAN|international bank account number
    labels: IBAN|Account No.|IBAN; IBAN; IBAN; IBAN|Cuenta; IBAN; IBAN|Rekeningnummer; Nr konta|IBAN; No. Rekening; IBAN; IBAN; IBAN|Číslo účtu
  bic:
    value: bic
    names: bic|swift|swift code|bic code
    about: the bank's BIC or SWIFT code|bank identifier code
    labels: BIC|SWIFT|SWIFT/BIC; BIC; BIC; BIC|SWIFT; BIC|SWIFT; BIC; SWIFT; SWIFT; BIC|SWIFT; BIC; SWIFT
  payment_method:
    value: payment_method
    names: payment method|paid by|payment type|method of payment
    about: how it was paid|the means of payment
    labels: Payment method|Paid by|Payment; Zahlungsart|Zahlungsweise; Mode de paiement|Règlement; Forma de pago; Modalità di pagamento; Betaalwijze; Sposób płatności; Metode pembayaran; Forma de pagamento; Betalningssätt; Forma úhrady
  payment_terms:
    value: days
    names: payment terms|terms|terms of payment
    about: the terms of payment|how long there is to pay
    labels: Terms|Payment terms; Zahlungsbedingungen; Conditions de paiement; Condiciones de pago; Condizioni di pagamento; Betalingsvoorwaarden; Warunki płatności; Syarat pembayaran; Condições de pagamento; Betalningsvillkor; Platební podmínky

header:
  invoice_number:
    value: code
    frequency: 0.9
    names: invoice number|invoice no|invoice id|receipt number|document number|number|bill number|invoice nr
    about: the invoice's number|identifier of this document|number of the invoice or receipt
    labels: "Invoice No.|Invoice Number|Invoice #|Receipt No|Inv No|Bill No|No.|Doc No|Invoice; Rechnungsnummer|Rechnung Nr.|Rechnungs-Nr.|Beleg-Nr.|Rechnung; Facture n°|N° de facture|Numéro de facture; Factura n.º|Número de factura|N.º factura; Fattura n.|Numero fattura; Factuurnummer|Factuurnr.; Faktura nr|Numer faktury; No. Faktur|Nomor Faktur; Fatura n.º|Número da fatura; Fakturanummer|Fakturanr; Faktura č.|Číslo faktury"
  date:
    value: date
    frequency: 0.93
    names: date|invoice date|issue date|date|receipt date|purchase date|transaction date|document date|date of issue|issued on
    about: the date of issue|when the document was issued|date of the purchase|date of the invoice
    labels: Date|Invoice Date|Date of issue|Issued|Dated; Datum|Rechnungsdatum; Date|Date de facture|Date d'émission; Fecha|Fecha de emisión|Fecha de factura; Data|Data fattura|Data di emissione; Datum|Factuurdatum; Data wystawienia|Data; Tanggal|Tgl; Data|Data de emissão; Fakturadatum|Datum; Datum vystavení
  due_date:
    value: later_date
    frequency: 0.5
    names: due date|payment due date|due|pay by|date due|payment deadline
    about: when payment is due|the last day to pay|the date by which it must be paid
    labels: Due Date|Payment due|Due|Pay by; Fällig am|Fälligkeitsdatum|Zahlbar bis; Date d'échéance|Échéance; Vencimiento|Fecha de vencimiento; Scadenza|Data di scadenza; Vervaldatum; Termin płatności; Jatuh tempo; Vencimento|Data de vencimento; Förfallodatum; Datum splatnosti
  delivery_date:
    value: nearby_date
    names: delivery date|ship date|shipping date|date of delivery
    about: when the goods were delivered|the day of delivery
    labels: Delivery date|Ship date|Delivered; Lieferdatum|Leistungsdatum; Date de livraison; Fecha de entrega; Data di consegna; Leverdatum; Data dostawy; Tanggal pengiriman; Data de entrega; Leveransdatum; Datum dodání
  order_date:
    value: earlier_date
    reporting: true
    names: order date|order date
    about: when the order was placed|when the order was placed
    labels: Order date; Bestelldatum; Date de commande; Fecha del pedido; Data ordine; Besteldatum; Data zamówienia; Tanggal pesanan; Data do pedido; Orderdatum; Datum objednávky
  order_number:
    value: code
    names: order number|po number|purchase order|order id|purchase order number|order no
    about: the purchase order number|the buyer's order reference
    labels: "Order No.|PO Number|P.O. #|Purchase Order|Order #; Bestellnummer|Auftragsnummer; N° de commande|Commande; N.º de pedido|Pedido; Ordine n.|Numero ordine; Ordernummer|Bestelnummer; Nr zamówienia; No. Pesanan; N.º do pedido|Encomenda; Ordernummer; Číslo objednávky"
  customer_number:
    value: code
    names: customer number|customer id|client number|customer no|client id
    about: the customer's number|the identifier of the customer
    labels: Customer No.|Customer ID|Client ID; Kundennummer|Kunden-Nr.; N° client|Code client; N.º de cliente|Código de cliente; Codice cliente; Klantnummer|Debiteurnummer; Nr klienta; No. Pelanggan; N.º de cliente; Kundnummer; Číslo zákazníka
  contract_number:
    value: code
    reporting: true
    names: contract number|contract number
    about: the number of the contract|the number of the contract
    labels: Contract No.|Agreement No.; Vertragsnummer; N° de contrat; N.º de contrato; Numero contratto; Contractnummer; Nr umowy; No. Kontrak; N.º do contrato; Avtalsnummer; Číslo smlouvy
  salesperson:
    value: person
    names: cashier|salesperson|served by|clerk|sales rep
    about: who served the customer|name of the cashier or salesperson
    labels: Cashier|Salesperson|Served by|Sales rep; Verkäufer/in|Es bediente Sie|Kassierer; Caissier|Commercial; Cajero|Le atendió; Cassiere|Operatore; Kassier|Verkoper; Kasjer; Kasir; Operador|Atendido por; Kassör; Pokladní
  time:
    value: time
    names: time|time of purchase|transaction time|time of day
    about: the time of day|at what time it was issued
    labels: Time; Uhrzeit|Zeit; Heure; Hora; Ora; Tijd; Godzina; Jam|Waktu; Hora; Tid; Čas
  tracking_number:
    value: code
    frequency: 0.08
    names: tracking number|tracking id|shipment number|tracking code
    about: the parcel's tracking number|the code for tracking the shipment
    labels: Tracking No.|Tracking number; Sendungsnummer; N° de suivi; N.º de seguimiento; Codice di tracciamento; Track & trace; Nr przesyłki; No. Resi; Código de rastreio; Spårningsnummer; Číslo zásilky
  project:
    value: words
    frequency: 0.1
    names: project|project name|project title
    about: the project's name|which project it is for
    labels: Project; Projekt; Projet; Proyecto; Progetto; Project; Projekt; Proyek; Projeto; Projekt; Projekt

amounts:
  subtotal:
    names: subtotal|net amount|sub total|net|total before tax|amount excluding tax|net total|total net|pre-tax amount
    about: the total before tax|sum of the items without tax|net amount, excluding VAT
    labels: Subtotal|Sub Total|Net amount|Total excl. VAT|Total (Excluding GST)|Total before tax|Net; Zwischensumme|Nettobetrag|Summe netto|Gesamt netto; Total HT|Sous-total|Montant HT; Subtotal|Base imponible|Importe neto; Imponibile|Subtotale|Totale netto; Subtotaal|Totaal excl. btw; Wartość netto|Razem netto; Subtotal|Sub Total; Subtotal|Total sem IVA; Summa exkl. moms|Delsumma; Celkem bez DPH|Mezisoučet
  discount:
    names: discount|discount amount|rebate|total discount
    about: the amount of the discount|how much was taken off
    labels: Discount|Less discount|Total savings; Rabatt|Nachlass; Remise|Réduction; Descuento; Sconto; Korting; Rabat; Diskon|Potongan; Desconto; Rabatt; Sleva
  shipping:
    names: shipping|shipping cost|delivery fee|freight|delivery charge|shipping fee
    about: the cost of shipping|what delivery costs
    labels: Shipping|Delivery|Freight|Shipping & Handling; Versand|Versandkosten; Frais de port|Livraison; Envío|Gastos de envío; Spedizione|Spese di trasporto; Verzendkosten; Wysyłka|Koszt dostawy; Ongkos kirim; Portes|Frete; Frakt; Doprava
  tip:
    reporting: true
    names: tip|tip
    about: the gratuity|the gratuity
    labels: Tip|Gratuity; Trinkgeld; Pourboire; Propina; Mancia; Fooi; Napiwek; Tip; Gorjeta; Dricks; Spropitné
  tax:
    names: tax|vat|tax amount|vat amount|total tax|gst|sales tax|tax total
    about: the amount of tax|total VAT or sales tax|how much tax was charged
    labels: VAT|Tax|Sales Tax|GST|Total GST|Total tax|VAT amount; MwSt.|USt.|Umsatzsteuer|zzgl. MwSt.|Mehrwertsteuer; TVA|Montant TVA|Total TVA; IVA|Impuestos|Cuota IVA; IVA|Imposta|Totale IVA; BTW|Btw-bedrag; VAT|Kwota VAT; PPN|Pajak; IVA|Imposto; Moms; DPH
  tax_rate:
    names: tax rate|vat rate|vat percent|tax percentage
    about: the tax rate in percent|the percentage of VAT
  total:
    names: total|total|total amount|grand total|amount|amount due|total due|gross amount|total price|invoice total|total gross|amount payable
    about: the total amount to pay|total including tax|the final amount|the grand total of the invoice|total amount paid|the amount payable, with tax
    labels: Total|Total|Grand Total|Total Due|Amount Due|Total Amount|Total incl. VAT|Balance Due|Total Payable|Invoice Total|Total (inclusive of GST); Gesamt|Gesamtsumme|Rechnungsbetrag|Summe|Bruttobetrag|Zu zahlen|Endbetrag; Total TTC|Net à payer|Total|Montant total; Total|Total a pagar|Importe total|Total factura; Totale|Totale fattura|Totale da pagare; Totaal|Te betalen|Totaal incl. btw; Razem|Do zapłaty|Suma|Razem brutto; Total|Jumlah|Total Bayar; Total|Total a pagar|Valor total; Att betala|Totalt|Summa inkl. moms; Celkem|Celkem k úhradě
  cash:
    names: cash|cash tendered|amount tendered|cash given|tendered
    about: the cash that the customer handed over|how much cash was given
    labels: Cash|Cash|Cash tendered|Tendered|Total paid; Bar|Gegeben; Espèces; Efectivo|Entregado; Contanti; Contant; Gotówka; Tunai; Dinheiro; Kontant; Hotovost
  change:
    names: change|change due|change given|change amount
    about: the change returned|money given back
    labels: Change|Change due; Rückgeld; Rendu|Monnaie rendue; Cambio; Resto; Wisselgeld; Reszta; Kembali; Troco; Växel; Vráceno

columns:
  description:
    names: description|name|item|product|item name|item description|product name
    about: what was bought|name of the product or service
    labels: Description|Item|Product|Service|Details; Beschreibung|Bezeichnung|Artikel|Leistung; Désignation|Description|Article; Descripción|Concepto|Artículo; Descrizione|Articolo; Omschrijving|Artikel; Nazwa|Opis; Deskripsi|Nama Barang; Descrição|Artigo; Beskrivning|Benämning; Popis|Položka
  code:
    names: sku|code|product code|item code|article number
    about: the product's code|the item's number
    labels: SKU|Code|Item No.; Art.-Nr.|Artikelnummer; Réf.|Référence; Código|Ref.; Codice; Artikelnr.; Kod; Kode; Código|Ref.; Art.nr; Kód
  quantity:
    names: quantity|qty|count|units|number of units
    about: how many were bought|the number of units
    labels: Qty|Quantity|Units|Hours; Menge|Anzahl; Qté|Quantité; Cantidad|Cant.; Quantità|Q.tà; Aantal; Ilość; Qty|Kuantitas; Qtd.|Quantidade; Antal; Množství
  unit_price:
    names: unit price|price|rate|price each|unit cost|price per unit
    about: the price of one unit|what each costs
    labels: Unit Price|Price|Rate|Unit cost; Einzelpreis|Preis|Stückpreis; Prix unitaire|P.U. HT|Prix; Precio|Precio unitario; Prezzo|Prezzo unitario; Prijs|Stukprijs; Cena|Cena jedn.; Harga|Harga Satuan; Preço|Preço unitário; À-pris|Pris; Cena za kus
  rate:
    names: vat rate|tax rate|tax percent
    about: the line's tax rate|VAT in percent
    labels: VAT %|Tax %; MwSt. %; TVA %; IVA %; IVA %; BTW %; VAT %; PPN %; IVA %; Moms %; DPH %
  amount:
    names: amount|total|line total|total price|subtotal|line amount
    about: the total of the line|quantity times price
    labels: Amount|Total|Line Total; Gesamt|Betrag|Gesamtpreis; Montant|Total HT|Total; Importe|Total; Importo|Totale; Bedrag|Totaal; Wartość; Jumlah|Total; Valor|Total; Belopp|Summa; Celkem

form:
  full_name:
    value: person
    frequency: 0.7
    names: name|full name|applicant name|applicant|person|name of applicant
    about: the person's full name|who filled in the form
    labels: Name|Full name|Applicant; Name|Antragsteller; Nom|Nom complet; Nombre|Nombre completo; Nome e cognome|Nome; Naam; Imię i nazwisko; Nama|Nama lengkap; Nome|Nome completo; Namn; Jméno a příjmení
  home_address:
    value: address
    frequency: 0.5
    names: address|home address|street address|residence|postal address
    about: where the person lives|the residential address
    labels: Address|Home address; Anschrift|Adresse; Adresse|Domicile; Dirección|Domicilio; Indirizzo|Residenza; Adres; Adres; Alamat; Endereço|Morada; Adress; Adresa
  birth_date:
    value: past_date
    names: date of birth|birth date|dob|birthday|born
    about: when the person was born|the date of birth
    labels: Date of birth|DOB|Born; Geburtsdatum; Date de naissance; Fecha de nacimiento; Data di nascita; Geboortedatum; Data urodzenia; Tanggal lahir; Data de nascimento; Födelsedatum; Datum narození
  birth_place:
    value: city
    names: place of birth|birthplace|city of birth
    about: where the person was born|the town of birth
    labels: Place of birth; Geburtsort; Lieu de naissance; Lugar de nacimiento; Luogo di nascita; Geboorteplaats; Miejsce urodzenia; Tempat lahir; Local de nascimento; Födelseort; Místo narození
  nationality:
    value: country
    names: nationality|citizenship|country of citizenship
    about: the person's nationality|which country the person is a citizen of
    labels: Nationality|Citizenship; Staatsangehörigkeit; Nationalité; Nacionalidad; Cittadinanza; Nationaliteit; Obywatelstwo; Kewarganegaraan; Nacionalidade; Medborgarskap; Státní příslušnost
  passport_number:
    value: code
    names: passport number|passport no|passport|passport id
    about: the number of the passport|the passport's number
    labels: Passport No.|Passport number; Reisepassnummer; N° de passeport; N.º de pasaporte; Numero di passaporto; Paspoortnummer; Nr paszportu; No. Paspor; N.º do passaporte; Passnummer; Číslo pasu
  occupation:
    value: job
    names: occupation|job title|profession|position|job
    about: what the person does for a living|the person's job
    labels: Occupation|Job title|Position; Beruf; Profession; Profesión|Puesto; Professione; Beroep|Functie; Zawód; Pekerjaan; Profissão; Yrke; Povolání
  employer:
    value: company
    names: employer|employer name|works for|workplace
    about: who employs the person|the name of the employer
    labels: Employer; Arbeitgeber; Employeur; Empleador|Empresa; Datore di lavoro; Werkgever; Pracodawca; Pemberi kerja; Empregador; Arbetsgivare; Zaměstnavatel
  salary:
    value: money
    names: salary|income|pay|wage
    about: what the person earns|the amount of the salary
    labels: Salary|Annual income; Gehalt|Einkommen; Salaire|Revenu; Salario|Ingresos; Stipendio|Reddito; Salaris|Inkomen; Wynagrodzenie; Gaji; Salário; Lön; Mzda
  start_date:
    value: nearby_date
    names: start date|effective date|valid from|begins
    about: when it starts|the first day
    labels: Start date|Effective date|Valid from; Beginn|Gültig ab; Date de début; Fecha de inicio; Data di inizio; Ingangsdatum; Data rozpoczęcia; Tanggal mulai; Data de início; Startdatum; Datum zahájení
  end_date:
    value: later_date
    names: end date|expiry date|expiration date|valid until|expires
    about: when it ends|the last day of validity
    labels: End date|Expiry date|Valid until; Ende|Gültig bis; Date de fin|Date d'expiration; Fecha de fin|Válido hasta; Data di fine|Valido fino al; Einddatum; Data zakończenia; Berlaku hingga; Data de término; Slutdatum; Platnost do
  policy_number:
    value: code
    names: policy number|insurance number|policy id|policy no
    about: the insurance policy's number|the number of the policy
    labels: Policy No.|Policy number; Versicherungsnummer; N° de police; N.º de póliza; Numero di polizza; Polisnummer; Nr polisy; No. Polis; N.º da apólice; Försäkringsnummer; Číslo pojistky
  weight:
    value: measure
    names: weight|gross weight|mass|total weight
    about: how much it weighs|the weight
    labels: Weight|Gross weight; Gewicht; Poids; Peso; Peso; Gewicht; Waga; Berat; Peso; Vikt; Hmotnost
  children:
    value: count
    names: number of children|children|dependents|child count
    about: how many children there are|the number of children
    labels: Number of children|Children; Anzahl der Kinder|Kinder; Nombre d'enfants; Número de hijos; Numero di figli; Aantal kinderen; Liczba dzieci; Jumlah anak; Número de filhos; Antal barn; Počet dětí
  city:
    value: city
    names: city|town|city name
    about: the city|the name of the town
    labels: City|Town; Ort|Stadt; Ville; Ciudad; Città; Plaats; Miasto; Kota; Cidade; Ort; Město
  postcode:
    value: postcode
    names: postcode|zip code|postal code|zip
    about: the postal code|the ZIP or postcode
    labels: Postcode|ZIP code; PLZ|Postleitzahl; Code postal; Código postal; CAP; Postcode; Kod pocztowy; Kode pos; Código postal; Postnummer; PSČ
  department:
    value: words
    names: department|division|team
    about: which department|the organizational unit
    labels: Department|Dept.; Abteilung; Service|Département; Departamento; Reparto; Afdeling; Dział; Departemen; Departamento; Avdelning; Oddělení
  smoker:
    value: boolean
    names: smoker|is smoker|smokes
    about: whether the person smokes|true for a smoker
    labels: Smoker; Raucher; Fumeur; Fumador; Fumatore; Roker; Osoba paląca; Perokok; Fumante; Rökare; Kuřák
  newsletter:
    value: boolean
    names: newsletter|subscribed|wants newsletter
    about: whether to send the newsletter|true if subscribed to the newsletter
    labels: Newsletter|Subscribe to newsletter; Newsletter; Lettre d'information; Boletín; Newsletter; Nieuwsbrief; Newsletter; Buletin; Boletim; Nyhetsbrev; Zpravodaj
  marital_status:
    value: marital_status
    names: marital status|civil status|family status
    about: whether married or single|the marital status
    labels: Marital status; Familienstand; État civil; Estado civil; Stato civile; Burgerlijke staat; Stan cywilny; Status perkawinan; Estado civil; Civilstånd; Rodinný stav
  doctor:
    value: person
    reporting: true
    names: doctor|doctor
    about: the treating physician|the treating physician
    labels: Physician|Doctor; Arzt; Médecin; Médico; Medico; Arts; Lekarz; Dokter; Médico; Läkare; Lékař
  licence_plate:
    value: code
    reporting: true
    names: license plate|license plate
    about: the vehicle's registration|the vehicle's registration
    labels: Licence plate|Vehicle registration; Kennzeichen; Immatriculation; Matrícula; Targa; Kenteken; Numer rejestracyjny; Nomor polisi; Matrícula; Registreringsnummer; Registrační značka
  rent:
    value: money
    reporting: true
    names: monthly rent|monthly rent
    about: the rent for a month|the rent for a month
    labels: Rent|Monthly rent; Miete|Monatsmiete; Loyer mensuel; Alquiler mensual; Affitto mensile; Maandhuur; Czynsz; Sewa bulanan; Renda mensal; Månadshyra; Nájemné
  arrival:
    value: nearby_date
    reporting: true
    names: arrival date|arrival date
    about: the day of arrival|the day of arrival
    labels: Arrival|Check-in; Anreise; Arrivée; Llegada; Arrivo; Aankomst; Przyjazd; Kedatangan; Chegada; Ankomst; Příjezd
  guests:
    value: count
    reporting: true
    names: guest count|guest count
    about: how many guests|how many guests
    labels: Guests|Number of guests; Gäste; Nombre d'invités; Huéspedes; Ospiti; Gasten; Liczba gości; Jumlah tamu; Hóspedes; Antal gäster; Počet hostů
  unit_currency:
    value: currency
    frequency: 0.1
    names: currency|currency code|currency unit
    about: the currency of the amounts|ISO code of the currency
    labels: Currency; Währung; Devise; Moneda; Valuta; Valuta; Waluta; Mata uang; Moeda; Valuta; Měna

# Other printed words, in the same languages.
words:
  invoice: INVOICE|Invoice|TAX INVOICE; RECHNUNG|Rechnung; FACTURE|Facture; FACTURA|Factura; FATTURA|Fattura; FACTUUR|Factuur; FAKTURA|Faktura VAT; FAKTUR|Faktur; FATURA|Fatura; FAKTURA|Faktura; FAKTURA|Faktura
  receipt: RECEIPT|Receipt|Sales Receipt; Quittung|Kassenbon; Reçu|Ticket de caisse; Recibo; Ricevuta|Scontrino; Kassabon; Paragon; Struk|Kwitansi; Recibo; Kvitto; Účtenka
  application: Application Form|Registration|Record Sheet|Report; Antrag|Anmeldeformular; Formulaire de demande; Formulario de solicitud; Modulo di richiesta; Aanvraagformulier; Formularz zgłoszeniowy; Formulir pendaftaran; Formulário de inscrição; Ansökningsblankett; Přihláška
  thanks: Thank you for your business!|Thank you, please come again|Please pay the total amount by the due date.|Goods sold are not returnable|Please quote the invoice number with your payment.|If you have any questions about this document, contact our company.; Vielen Dank für Ihren Auftrag!|Bitte überweisen Sie den Betrag auf unser Konto.; Merci de votre confiance.|Aucun escompte pour paiement anticipé.; Gracias por su compra.|Conserve este documento.; Grazie per averci scelto.|Si prega di effettuare il pagamento entro la scadenza.; Bedankt voor uw bestelling.|Gelieve het bedrag over te maken op onze rekening.; Dziękujemy za zakupy.; Terima kasih atas kunjungan Anda; Obrigado pela preferência.; Tack för ditt köp!; Děkujeme za nákup.
  rounding: Rounding|Rounding Adj.; Rundung; Arrondi; Redondeo; Arrotondamento; Afronding; Zaokrąglenie; Pembulatan; Arredondamento; Öresavrundning; Zaokrouhlení
  item_count: Total Qty|Item count|Total items; Anzahl Artikel; Nombre d'articles; Total artículos; Numero articoli; Aantal artikelen; Liczba pozycji; Total item; Total de itens; Antal varor; Počet položek
  days: days; Tage; jours; días; giorni; dagen; dni; hari; dias; dagar; dní
  "true": "Yes; Ja; Oui; Sí; Sì; Ja; Tak; Ya; Sim; Ja; Ano"
  "false": "No; Nein; Non; No; No; Nee; Nie; Tidak; Não; Nej; Ne"
  cash: Cash; Barzahlung; Espèces; Efectivo; Contanti; Contant; Gotówka; Tunai; Dinheiro; Kontant; Hotově
  card: Card|Credit card; Karte|Kreditkarte; Carte bancaire; Tarjeta; Carta di credito; Creditcard; Karta; Kartu kredit; Cartão; Kort; Kartou
  bank_transfer: Bank transfer; Überweisung; Virement; Transferencia; Bonifico; Overboeking; Przelew; Transfer bank; Transferência; Banköverföring; Převodem
  single: Single; Ledig; Célibataire; Soltero; Celibe; Ongehuwd; Wolny; Lajang; Solteiro; Ogift; Svobodný
  married: Married; Verheiratet; Marié; Casado; Sposato; Gehuwd; Żonaty; Menikah; Casado; Gift; Ženatý
  divorced: Divorced; Geschieden; Divorcé; Divorciado; Divorziato; Gescheiden; Rozwiedziony; Cerai; Divorciado; Skild; Rozvedený
  products: Office chair|Printer paper A4|Consulting|Web design|Coffee|Chicken sandwich|USB cable 2m|Annual licence|Paint 5L|Installation|Mineral water|Desk lamp|Monthly hosting|Steel bracket|Repair service|Notebook|Orange juice|Safety gloves; Bürostuhl|Druckerpapier A4|Beratung|Kaffee|Montage|Schreibtischlampe|Wartung|Schrauben 4x40|Mineralwasser; Chaise de bureau|Papier A4|Conseil|Café|Installation|Lampe de bureau|Maintenance annuelle|Baguette; Silla de oficina|Papel A4|Consultoría|Café con leche|Instalación|Lámpara|Mantenimiento|Agua mineral; Sedia da ufficio|Carta A4|Consulenza|Caffè|Installazione|Lampada|Manutenzione|Acqua minerale; Bureaustoel|Printpapier A4|Advies|Koffie|Installatie|Bureaulamp|Onderhoud; Krzesło biurowe|Papier A4|Doradztwo|Kawa|Montaż|Lampa biurkowa|Serwis; Kursi kantor|Kertas A4|Nasi goreng|Kopi susu|Pemasangan|Lampu meja|Air mineral; Cadeira de escritório|Papel A4|Consultoria|Café|Instalação|Candeeiro|Manutenção; Kontorsstol|Skrivarpapper A4|Rådgivning|Kaffe|Montering|Skrivbordslampa|Underhåll; Kancelářská židle|Papír A4|Poradenství|Káva|Montáž|Stolní lampa|Údržba

# English fields are also composed of a subject and an attribute, so that most are seen only once.
subjects: boiler pump valve tank engine battery cable motor filter sensor vessel cargo container pallet room building floor roof meter loan deposit claim course exam student patient sample batch crop field vehicle trailer flight booking event ticket member grant lease permit licence inspection warranty server device printer camera panel turbine pipe bridge route driver tenant landlord witness supervisor agent auditor harvest survey project account
attributes:
  code: number|ID|code|reference|serial number
  measure: pressure|voltage|capacity|length|width|height|temperature|speed|power|volume|area|depth|duration
  money: fee|cost|value|budget|balance|limit
  count: count|score|level|age
  nearby_date: date|approval date|renewal date|review date|deadline
  person: owner|manager|contact|inspector|name
  company: manufacturer|provider|operator|insurer
  city: location|origin|destination
  words: type|model|status|title|category
  boolean: approved|required|included|damaged|verified

# How a field is asked as a question. The last template is only for reporting.
questions:
  - What is the {name}?
  - What is the {name} on this {kind}?
  - What is the {name} of this {kind}?
  - What's the {name}?
  - Which {name} is shown?
  - What is the {name} on this {kind}, as printed?
  - What {name} does the {kind} give?
  - Can you tell me the {name} in the {kind}?
direct_questions:
  vendor: Which company issued this {kind}?|Who is the seller?|Which shop is this from?|Who sent this {kind}?|What store is this?
  customer: Who is billed?|Who is this {kind} for?|Who is the customer?
  vendor_address: Where is the shop?|Where is the seller located?
  total: How much was paid?|How much do I owe?|How much is it in total?|What does it come to?
  date: When was this {kind} issued?|When was the purchase made?|On what day was this issued?
  due_date: When is it due?|By when must it be paid?
  tax: How much tax was charged?|How much is the VAT?
  change: How much change was given?|How much did I get back?
  birth_date: When was the applicant born?|When was this person born?
# No span answers these.
other_questions:
  - Is the {name} correct?
  - Does the {kind} show the {name}?
  - Is there a {name} on this {kind}?
  - Why is the {name} given?
  - Explain the {name}?
  - How do I change the {name}?
  - Is the {name} more than 50?
  - What is the {name} divided by 3?
  - What is half of the {name}?
  - What is the difference between the {name} and the {other}?
  - What is the sum of the {name} and the {other}?
  - Which is larger, the {name} or the {other}?
  - What is this {kind} about?
  - How many lines are there?
  - What language is this in?
  - Summarize the {kind}?
  - Which item is the most expensive?
  - What should I do next?
