# Fields that stand in for those that training lacks, by their generator in values.py. Only tuning
# documents print them. A model wrote all the text here.
#
# name: labels for en; de; fr; es; it; nl; pl; id. An English document may also print the name.

code:
  case number: Case No.; Aktenzeichen; N° de dossier; N.º de expediente; Numero pratica; Zaaknummer; Sygnatura sprawy; No. Perkara
  quote number: Quotation No.; Angebotsnummer; N° de devis; N.º de presupuesto; Numero preventivo; Offertenummer; Nr oferty; No. Penawaran
  delivery note number: Packing slip; Lieferschein-Nr.; Bon de livraison; Albarán; Bolla di consegna; Pakbonnummer; Nr dowodu dostawy; No. Surat Jalan
  serial number: Serial No.; Seriennummer; N° de série; N.º de serie; Numero di serie; Serienummer; Nr seryjny; No. Seri
  employee id: Staff No.; Personalnummer; Matricule du salarié; N.º de empleado; Codice dipendente; Personeelsnummer; Nr pracownika; No. Karyawan
  reservation number: Booking ref.; Buchungsnummer; N° de réservation; N.º de reserva; Numero prenotazione; Reserveringsnummer; Nr rezerwacji; Kode pemesanan
  room number: Room; Zimmer; Chambre; Habitación; Camera; Kamernummer; Pokój; No. Kamar
  seat: Seat No.; Sitzplatz; Siège; Asiento; Posto; Stoel; Miejsce; Kursi
  cost center: Cost centre; Kostenstelle; Centre de coûts; Centro de coste; Centro di costo; Kostenplaats; Centrum kosztów; Pusat biaya
  payment reference: Payment ref.; Verwendungszweck; Référence de paiement; Referencia de pago; Causale; Betalingskenmerk; Tytuł przelewu; Referensi pembayaran
  social security number: SSN; Sozialversicherungsnummer; N° de sécurité sociale; N.º de la Seguridad Social; Numero di previdenza sociale; Burgerservicenummer; Nr ubezpieczenia społecznego; No. Jaminan Sosial
  lot number: Batch; Chargennummer; N° de lot; Lote; Lotto; Partijnummer; Nr partii; No. Batch
  certificate number: Cert. No.; Zertifikatsnummer; N° de certificat; N.º de certificado; Numero certificato; Certificaatnummer; Nr certyfikatu; No. Sertifikat
  train number: Train; Zugnummer; N° de train; Tren; Treno; Treinnummer; Nr pociągu; No. Kereta
  voucher code: Coupon; Gutscheincode; Code promo; Código de cupón; Codice buono; Kortingscode; Kod kuponu; Kode voucher
  chassis number: VIN; Fahrgestellnummer; N° de châssis; N.º de bastidor; Numero di telaio; Chassisnummer; Nr nadwozia; No. Rangka
  application number: Application No.; Antragsnummer; N° de demande; N.º de solicitud; Numero domanda; Aanvraagnummer; Nr wniosku; No. Permohonan
  prescription number: Rx No.; Rezeptnummer; N° d'ordonnance; N.º de receta; Numero ricetta; Receptnummer; Nr recepty; No. Resep
  customs code: Tariff code; Zolltarifnummer; Code douanier; Código arancelario; Codice doganale; Douanecode; Kod celny; Kode bea cukai
  subscriber number: Subscriber ID; Abonnentennummer; N° d'abonné; N.º de abonado; Numero abbonato; Abonneenummer; Nr abonenta; No. Langganan
  driving license number: Driver's licence; Führerscheinnummer; N° de permis de conduire; Permiso de conducir; Numero patente; Rijbewijsnummer; Nr prawa jazdy; No. SIM
  gate: Boarding gate; Flugsteig; Porte; Puerta de embarque; Uscita; Gate; Bramka; Pintu
  parcel of land: Plot No.; Flurstück; Parcelle; Parcela; Particella; Perceel; Nr działki; No. Kavling
  version: Revision; Fassung; Version; Versión; Versione; Versie; Wersja; Versi
  username: Login; Benutzername; Identifiant; Usuario; Nome utente; Gebruikersnaam; Nazwa użytkownika; Nama pengguna
  cheque number: Check No.; Schecknummer; N° de chèque; N.º de cheque; Numero assegno; Chequenummer; Nr czeku; No. Cek
  credit note number: Credit memo No.; Gutschriftsnummer; N° d'avoir; N.º de nota de crédito; Nota di credito n.; Creditnotanummer; Nr noty kredytowej; No. Nota Kredit
nearby_date:
  signature date: Signed on; Unterzeichnet am; Date de signature; Fecha de firma; Data della firma; Datum ondertekening; Data podpisania; Tanggal tanda tangan
  hire date: Date of joining; Eintrittsdatum; Date d'embauche; Fecha de contratación; Data di assunzione; Datum in dienst; Data zatrudnienia; Tanggal masuk kerja
  accident date: Date of incident; Unfalldatum; Date de l'accident; Fecha del accidente; Data dell'incidente; Datum ongeval; Data wypadku; Tanggal kecelakaan
  wedding date: Date of marriage; Hochzeitsdatum; Date du mariage; Fecha de la boda; Data del matrimonio; Trouwdatum; Data ślubu; Tanggal pernikahan
  manufacturing date: Mfg. date; Herstellungsdatum; Date de fabrication; Fecha de fabricación; Data di produzione; Productiedatum; Data produkcji; Tanggal produksi
  return date: Returned on; Rückgabedatum; Date de retour; Fecha de devolución; Data di restituzione; Retourdatum; Data zwrotu; Tanggal pengembalian
  cancellation date: Cancelled on; Stornierungsdatum; Date d'annulation; Fecha de cancelación; Data di annullamento; Annuleringsdatum; Data anulowania; Tanggal pembatalan
  next appointment: Next visit; Nächster Termin; Prochain rendez-vous; Próxima cita; Prossimo appuntamento; Volgende afspraak; Następna wizyta; Kunjungan berikutnya
  installation date: Installed on; Einbaudatum; Date d'installation; Fecha de instalación; Data di installazione; Installatiedatum; Data montażu; Tanggal pemasangan
  last maintenance: Last serviced; Letzte Wartung; Dernier entretien; Último mantenimiento; Ultima manutenzione; Laatste onderhoud; Ostatni przegląd; Perawatan terakhir
  publication date: Published; Veröffentlicht am; Date de parution; Fecha de publicación; Data di pubblicazione; Publicatiedatum; Data publikacji; Tanggal terbit
  hearing date: Court date; Verhandlungstermin; Date d'audience; Fecha del juicio; Data dell'udienza; Zittingsdatum; Termin rozprawy; Tanggal sidang
  pickup date: Collection date; Abholdatum; Date d'enlèvement; Fecha de recogida; Data di ritiro; Ophaaldatum; Data odbioru; Tanggal penjemputan
  graduation date: Graduated; Abschlussdatum; Date du diplôme; Fecha de graduación; Data di laurea; Afstudeerdatum; Data ukończenia studiów; Tanggal kelulusan
  date of death: Deceased on; Sterbedatum; Date du décès; Fecha de defunción; Data del decesso; Overlijdensdatum; Data zgonu; Tanggal kematian
  meeting date: Meeting held on; Sitzungsdatum; Date de la réunion; Fecha de la reunión; Data della riunione; Vergaderdatum; Data spotkania; Tanggal rapat
  vaccination date: Vaccinated on; Impfdatum; Date de vaccination; Fecha de vacunación; Data di vaccinazione; Vaccinatiedatum; Data szczepienia; Tanggal vaksinasi
  last updated: Modified; Zuletzt geändert; Mis à jour le; Última actualización; Ultimo aggiornamento; Laatst bijgewerkt; Ostatnia aktualizacja; Terakhir diperbarui
  reading date: Read on; Ablesedatum; Date du relevé; Fecha de lectura; Data lettura; Opnamedatum; Data odczytu; Tanggal pembacaan
  registration date: Enrolled on; Anmeldedatum; Date d'inscription; Fecha de inscripción; Data di iscrizione; Inschrijfdatum; Data rejestracji; Tanggal pendaftaran
  travel date: Date of journey; Reisedatum; Date du voyage; Fecha del viaje; Data del viaggio; Reisdatum; Data podróży; Tanggal perjalanan
money:
  security deposit: Bond; Kaution; Dépôt de garantie; Fianza; Cauzione; Borg; Kaucja; Uang jaminan
  late fee: Late payment charge; Mahngebühr; Pénalités de retard; Recargo por mora; Penale di ritardo; Aanmaningskosten; Opłata za opóźnienie; Denda keterlambatan
  commission: Brokerage; Provision; Commission; Comisión; Provvigione; Provisie; Prowizja; Komisi
  packaging cost: Packing; Verpackung; Emballage; Embalaje; Imballaggio; Verpakking; Opakowanie; Biaya kemasan
  labor cost: Labour; Arbeitskosten; Main-d'œuvre; Mano de obra; Manodopera; Arbeidsloon; Robocizna; Biaya tenaga kerja
  material cost: Materials; Materialkosten; Fournitures; Materiales; Materiali; Materiaalkosten; Koszt materiałów; Biaya bahan
  travel expenses: Travel; Reisekosten; Frais de déplacement; Gastos de viaje; Spese di viaggio; Reiskosten; Koszty podróży; Biaya perjalanan
  insurance premium: Premium; Versicherungsbeitrag; Prime d'assurance; Prima del seguro; Premio assicurativo; Verzekeringspremie; Składka; Premi asuransi
  deductible: Excess; Selbstbeteiligung; Franchise; Franquicia; Franchigia; Eigen risico; Udział własny; Risiko sendiri
  bonus: Incentive; Prämie; Prime; Bonificación; Premio; Bonus; Premia; Bonus
  overtime pay: Overtime; Überstunden; Heures supplémentaires; Horas extra; Straordinari; Overwerk; Nadgodziny; Lembur
  pension contribution: Retirement plan; Rentenbeitrag; Cotisation retraite; Aportación a pensiones; Contributo pensione; Pensioenpremie; Składka emerytalna; Iuran pensiun
  customs duty: Import duty; Zoll; Droits de douane; Aranceles; Dazio; Invoerrechten; Cło; Bea masuk
  advance payment: Prepayment; Anzahlung; Acompte; Anticipo; Acconto; Aanbetaling; Zaliczka; Uang muka
  cleaning fee: Cleaning; Endreinigung; Frais de ménage; Limpieza; Pulizia; Schoonmaakkosten; Sprzątanie; Biaya kebersihan
  heating cost: Heating; Heizkosten; Chauffage; Calefacción; Riscaldamento; Stookkosten; Ogrzewanie; Biaya pemanas
  tuition: School fees; Studiengebühren; Frais de scolarité; Tasas académicas; Tasse universitarie; Collegegeld; Czesne; Uang kuliah
  donation: Charitable gift; Spende; Don; Donativo; Donazione; Donatie; Darowizna; Sumbangan
  fine: Penalty; Bußgeld; Amende; Multa; Sanzione; Boete; Grzywna; Denda
  opening balance: Brought forward; Anfangssaldo; Solde initial; Saldo inicial; Saldo iniziale; Beginsaldo; Saldo początkowe; Saldo awal
  profit: Earnings; Gewinn; Bénéfice; Beneficio; Utile; Winst; Zysk; Laba
  fuel surcharge: Fuel levy; Treibstoffzuschlag; Surcharge carburant; Recargo por combustible; Supplemento carburante; Brandstoftoeslag; Dopłata paliwowa; Biaya bahan bakar
  storage fee: Warehousing; Lagergebühr; Frais de stockage; Almacenaje; Spese di deposito; Opslagkosten; Opłata magazynowa; Biaya penyimpanan
  processing fee: Admin fee; Bearbeitungsgebühr; Frais de dossier; Gastos de gestión; Spese di gestione; Administratiekosten; Opłata manipulacyjna; Biaya administrasi
person:
  lawyer: Attorney; Rechtsanwalt; Avocat; Abogado; Avvocato; Advocaat; Adwokat; Pengacara
  teacher: Instructor; Lehrer; Enseignant; Profesor; Insegnante; Docent; Nauczyciel; Guru
  author: Written by; Verfasser; Auteur; Autor; Autore; Auteur; Autor; Penulis
  spouse: Husband or wife; Ehepartner; Conjoint; Cónyuge; Coniuge; Echtgenoot; Małżonek; Pasangan
  father: Father's name; Vater; Père; Padre; Padre; Vader; Imię ojca; Nama ayah
  mother: Mother's name; Mutter; Mère; Madre; Madre; Moeder; Imię matki; Nama ibu
  technician: Engineer; Techniker; Technicien; Técnico; Tecnico; Monteur; Serwisant; Teknisi
  passenger: Traveller; Fahrgast; Passager; Pasajero; Passeggero; Reiziger; Pasażer; Penumpang
  emergency contact: Next of kin; Notfallkontakt; Contact d'urgence; Contacto de emergencia; Contatto di emergenza; Noodcontact; Kontakt alarmowy; Kontak darurat
  guarantor: Co-signer; Bürge; Garant; Avalista; Garante; Borgsteller; Poręczyciel; Penjamin
  judge: Magistrate; Richter; Juge; Juez; Giudice; Rechter; Sędzia; Hakim
  architect: Designed by; Architekt; Architecte; Arquitecto; Architetto; Architect; Architekt; Arsitek
  approver: Approved by; Genehmigt von; Approuvé par; Aprobado por; Approvato da; Goedgekeurd door; Zatwierdził; Disetujui oleh
  translator: Translated by; Übersetzer; Traducteur; Traductor; Traduttore; Vertaler; Tłumacz; Penerjemah
  accountant: Bookkeeper; Buchhalter; Comptable; Contable; Commercialista; Boekhouder; Księgowy; Akuntan
  heir: Beneficiary; Erbe; Héritier; Heredero; Erede; Erfgenaam; Spadkobierca; Ahli waris
  managing director: CEO; Geschäftsführer; Gérant; Director general; Amministratore; Directeur; Prezes; Direktur
  coach: Trainer; Trainer; Entraîneur; Entrenador; Allenatore; Trainer; Trener; Pelatih
company:
  carrier: Shipped via; Spediteur; Transporteur; Transportista; Corriere; Vervoerder; Przewoźnik; Ekspedisi
  bank name: Bank; Kreditinstitut; Banque; Banco; Banca; Bank; Nazwa banku; Nama bank
  school: College; Schule; École; Colegio; Scuola; School; Szkoła; Sekolah
  publisher: Published by; Verlag; Éditeur; Editorial; Editore; Uitgever; Wydawca; Penerbit
  airline: Operated by; Fluggesellschaft; Compagnie aérienne; Aerolínea; Compagnia aerea; Luchtvaartmaatschappij; Linia lotnicza; Maskapai
  brand: Make; Marke; Marque; Marca; Marca; Merk; Marka; Merek
  laboratory: Lab; Labor; Laboratoire; Laboratorio; Laboratorio; Laboratorium; Laboratorium; Laboratorium
  lender: Creditor; Kreditgeber; Prêteur; Prestamista; Finanziatore; Kredietgever; Kredytodawca; Pemberi pinjaman
  organizer: Hosted by; Veranstalter; Organisateur; Organizador; Organizzatore; Organisator; Organizator; Penyelenggara
city:
  port of loading: Loading port; Verladehafen; Port de chargement; Puerto de carga; Porto di carico; Laadhaven; Port załadunku; Pelabuhan muat
  destination: Going to; Reiseziel; Destination; Destino; Destinazione; Bestemming; Cel podróży; Tujuan
  venue: Event location; Veranstaltungsort; Lieu de l'événement; Lugar del evento; Luogo dell'evento; Locatie; Miejsce wydarzenia; Tempat acara
  jurisdiction: Competent court; Gerichtsstand; Tribunal compétent; Jurisdicción; Foro competente; Bevoegde rechtbank; Sąd właściwy; Yurisdiksi
  warehouse: Depot; Lager; Entrepôt; Almacén; Magazzino; Magazijn; Magazyn; Gudang
  construction site: Job site; Baustelle; Chantier; Obra; Cantiere; Bouwplaats; Plac budowy; Lokasi konstruksi
words:
  color: Colour; Farbe; Couleur; Color; Colore; Kleur; Kolor; Warna
  diagnosis: Findings; Diagnose; Diagnostic; Diagnóstico; Diagnosi; Diagnose; Rozpoznanie; Diagnosis
  subject: Re; Betreff; Objet; Asunto; Oggetto; Onderwerp; Temat; Perihal
  reason: Cause; Grund; Motif; Motivo; Motivo; Reden; Powód; Alasan
  language: Mother tongue; Sprache; Langue; Idioma; Lingua; Taal; Język; Bahasa
  religion: Faith; Konfession; Religion; Religión; Religione; Godsdienst; Wyznanie; Agama
  allergies: Allergic to; Allergien; Allergies; Alergias; Allergie; Allergieën; Alergie; Alergi
  medication: Drug; Medikament; Médicament; Medicamento; Farmaco; Geneesmiddel; Lek; Obat
  breed: Pedigree; Rasse; Race; Raza; Razza; Ras; Rasa; Ras
  education: Qualification; Ausbildung; Formation; Estudios; Titolo di studio; Opleiding; Wykształcenie; Pendidikan
  gender: Sex; Geschlecht; Sexe; Sexo; Sesso; Geslacht; Płeć; Jenis kelamin
  blood type: Blood group; Blutgruppe; Groupe sanguin; Grupo sanguíneo; Gruppo sanguigno; Bloedgroep; Grupa krwi; Golongan darah
  priority: Urgency; Dringlichkeit; Priorité; Prioridad; Priorità; Prioriteit; Priorytet; Prioritas
  hobby: Interests; Freizeit; Loisirs; Aficiones; Passatempo; Hobby; Zainteresowania; Hobi
  defect: Fault; Mangel; Défaut; Avería; Guasto; Storing; Usterka; Kerusakan
measure:
  mileage: Odometer; Kilometerstand; Kilométrage; Kilometraje; Chilometraggio; Kilometerstand; Przebieg; Jarak tempuh
  consumption: Usage; Verbrauch; Consommation; Consumo; Consumo; Verbruik; Zużycie; Pemakaian
  living area: Floor space; Wohnfläche; Surface habitable; Superficie útil; Superficie abitabile; Woonoppervlakte; Powierzchnia mieszkalna; Luas bangunan
  humidity: Moisture; Feuchtigkeit; Humidité; Humedad; Umidità; Vochtigheid; Wilgotność; Kelembapan
  diameter: Dia.; Durchmesser; Diamètre; Diámetro; Diametro; Diameter; Średnica; Diameter
  dose: Dosage; Dosierung; Posologie; Dosis; Dosaggio; Dosering; Dawka; Dosis
  hours worked: Working time; Arbeitsstunden; Heures travaillées; Horas trabajadas; Ore lavorate; Gewerkte uren; Godziny pracy; Jam kerja
  thickness: Gauge; Dicke; Épaisseur; Espesor; Spessore; Dikte; Grubość; Ketebalan
  heart rate: Pulse; Puls; Fréquence cardiaque; Pulso; Frequenza cardiaca; Hartslag; Tętno; Denyut nadi
  exchange rate: FX rate; Wechselkurs; Taux de change; Tipo de cambio; Tasso di cambio; Wisselkoers; Kurs wymiany; Kurs
  rainfall: Precipitation; Niederschlag; Précipitations; Lluvia; Pioggia; Neerslag; Opady; Curah hujan
  noise level: Sound level; Lautstärke; Niveau sonore; Nivel de ruido; Rumorosità; Geluidsniveau; Poziom hałasu; Tingkat kebisingan
count:
  number of nights: Nights; Nächte; Nuitées; Noches; Notti; Nachten; Liczba noclegów; Jumlah malam
  number of packages: Parcels; Packstücke; Nombre de colis; Bultos; Colli; Aantal pakketten; Liczba paczek; Jumlah paket
  bedrooms: Beds; Schlafzimmer; Chambres à coucher; Dormitorios; Camere da letto; Slaapkamers; Sypialnie; Kamar tidur
  employee count: Headcount; Mitarbeiterzahl; Effectif; Número de empleados; Numero dipendenti; Aantal werknemers; Liczba pracowników; Jumlah karyawan
  vacation days: Annual leave; Urlaubstage; Jours de congé; Días de vacaciones; Giorni di ferie; Vakantiedagen; Dni urlopu; Hari cuti
  installments: No. of payments; Raten; Mensualités; Cuotas; Rate; Termijnen; Liczba rat; Angsuran
  years of experience: Experience; Berufserfahrung; Années d'expérience; Años de experiencia; Anni di esperienza; Jaren ervaring; Lata doświadczenia; Pengalaman kerja
  copies: No. of copies; Exemplare; Exemplaires; Ejemplares; Copie; Exemplaren; Liczba kopii; Jumlah salinan
  grade: Mark; Note; Note; Calificación; Voto; Cijfer; Ocena; Nilai
boolean:
  pets allowed: Pets; Haustiere erlaubt; Animaux acceptés; Se admiten mascotas; Animali ammessi; Huisdieren toegestaan; Zwierzęta dozwolone; Hewan peliharaan
  furnished: Furniture included; Möbliert; Meublé; Amueblado; Arredato; Gemeubileerd; Umeblowane; Berperabot
  pregnant: Pregnancy; Schwanger; Enceinte; Embarazada; Incinta; Zwanger; Ciąża; Hamil
  breakfast included: With breakfast; Frühstück inklusive; Petit-déjeuner inclus; Desayuno incluido; Colazione inclusa; Inclusief ontbijt; Ze śniadaniem; Termasuk sarapan
  hazardous: Dangerous goods; Gefahrgut; Matières dangereuses; Mercancía peligrosa; Merce pericolosa; Gevaarlijke stoffen; Towar niebezpieczny; Barang berbahaya
  disability: Disabled; Behinderung; Handicap; Discapacidad; Disabilità; Handicap; Niepełnosprawność; Disabilitas
